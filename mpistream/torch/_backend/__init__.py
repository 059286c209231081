"""The torch.distributed back end. A call goes down through these modules:

group        checks torch's arguments, and names the call
engine       keeps the calls in order, and has the ranks compare their names
collectives  cuts the tensors into pieces, and passes each through the staging
staging      keeps one buffer, and the matched requests on it

Sends and receives go from `group` to `messages`, and from there to a staging of their own.
"""
