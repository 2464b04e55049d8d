


class Monitor:
    def __init__(self, layer):
        self.readings = []
        layer.register_forward_hook(self.record)

    def record(self, layer, inputs, output):
        self.readings.append(output.norm())
