import torch

from parties import Client, Server

torch.manual_seed(13)
client, server = Client(), Server()
records = torch.randn(96, 6)
outcomes = (records[:, 0] * records[:, 1] > 0).long()

reply = None
for x, y in zip(records.split(16), outcomes.split(16)):
    if reply is not None:
        client.receive(reply)
    message = client.send(x)
    reply, loss = server.process(message, y)
client.receive(reply)

print(f"final {loss:.6f}")
