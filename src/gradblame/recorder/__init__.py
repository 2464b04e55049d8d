"""The hooks on PyTorch. They turn what the program does into events, for whichever trackers were chosen.

Passes come from a wrapper around the start of PyTorch's engine, which sees `backward`, `autograd.grad` and nested
passes alike. Updates come from the optimizers' global hooks, and calls from a `TorchFunctionMode`.

Three other hooks are avoided. A `TorchDispatchMode` turns `torch.compile` off and changes the bits of some gradients.
Saved-tensor hooks switch PyTorch's in-place check off. Patching `Tensor`'s operators breaks Dynamo and subclasses.
"""
