"""The GPU stream in which the hook and the back end communicate, beside the caller's kernels."""

import torch


class SideStream:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device, priority=-1)  # It goes before the caller's kernels.

    def follow_caller(self) -> None:
        """Puts later work here after all that is in the caller's stream."""
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
