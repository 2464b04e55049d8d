


class Accuracy:
    def __init__(self):
        self.right = self.seen = 0

    def update(self, probabilities, tags):
        predicted = probabilities.detach()
        predicted.round_()
        self.right += int((predicted == tags).sum())
        self.seen += tags.numel()
