"""The request of a user's own schedule."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mpistream._api.request import TwoPhaseRequest
from mpistream._base.native import address_of, check, ffi, lib, result_of
from mpistream._requests.custom import CustomBinding

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.calls import Agreement
    from mpistream._runtime.context import Context


class ScheduleRequest(TwoPhaseRequest):
    """Matches the steps as they were written. If they turn out to have partial results, which
    only all ranks together can tell, it then matches wider ones in their place."""

    def __init__(
        self, owner: object, context: "Context", binding: CustomBinding, name: str, sequence: int
    ) -> None:
        super().__init__(owner, context, binding, name, sequence)
        self._binding: CustomBinding | None = binding
        self._sequence, self._needs_polling = sequence, True

    def _await(self, agreement: "Agreement") -> None:
        super()._await(agreement)
        self._agreement = agreement

    def _rest_of_match(self) -> Iterator[None]:
        binding, self._binding = self._binding, None
        yield from self._until_matched()
        if binding is None or not self._agreement.has_votes():
            return
        wider = yield from binding.widen(self._context, self._agreement.number)
        if wider is None:
            return
        wider.space = 1
        narrow, self._address = (
            self._handle(),
            address_of(wider.create_request(self._context, self._name, self._sequence)),
        )
        lib.ms_request_free(narrow)
        match = ffi.gc(result_of("ms_match**", lib.ms_match_create), lib.ms_match_free)
        check(lib.ms_match_add(match, self._handle()))
        yield from self._until_matched()

    def _until_matched(self) -> Iterator[None]:
        while not check(lib.ms_request_test_match(self._handle())):
            yield
            check(lib.ms_comm_poll(self._context.handle))
