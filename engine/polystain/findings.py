"""What a part reports beside its tiles."""

from polystain.trust.tally import Tally
from polystain_models.schema import Record


class Findings(Record):
    tally: Tally
    close_up_merit: float
    seconds: float
