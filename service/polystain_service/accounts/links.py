"""Signed links, each of which opens one job or one rating study without an API key.

The token rides in the address's fragment, which browsers send to no server, so it reaches no proxy's log.
"""

import hmac
import math
import re
from dataclasses import dataclass, field

from polystain_models.errors import PolystainError
from polystain_service.accounts.projects import Caller

PREFIX = "psl_"
ACTOR = "link"
_TOKEN = re.compile(rf"{PREFIX}([0-9]{{1,12}})\.([0-9a-f]{{40}})\.([A-Za-z0-9._-]{{1,64}})")
_STEPS = 30
"""A link's end is rounded up to this fraction of its lifetime, so that polling a job keeps giving one link."""


@dataclass(frozen=True)
class Links:
    secret: bytes = field(repr=False)
    lifetime_seconds: float

    def viewer_path(self, project: str, job_id: str, now: float) -> str:
        return f"/view/{job_id}#token={self._token(project, job_id, now)}"

    def rating_path(self, project: str, study_id: str, now: float) -> str:
        return f"/rate/{study_id}#token={self._token(project, study_id, now)}"

    def caller(self, token: str, subject: str, now: float) -> Caller:
        """Whom the token stands for, if it was made for the job or study with the id `subject`."""
        found = _TOKEN.fullmatch(token)
        if not found or not hmac.compare_digest(found[2], self._sign(found[3], subject, int(found[1]))):
            raise PolystainError("unauthenticated", "this link is incomplete, or was made for something else")
        if int(found[1]) <= now:
            raise PolystainError("unauthenticated", "this link has expired; ask its sender for a new one")
        return Caller(found[3], ACTOR)

    def _token(self, project: str, subject: str, now: float) -> str:
        step = self.lifetime_seconds / _STEPS
        end = math.ceil((math.ceil(now / step) + _STEPS) * step)
        return f"{PREFIX}{end}.{self._sign(project, subject, end)}.{project}"

    def _sign(self, project: str, subject: str, end: int) -> str:
        return hmac.digest(self.secret, f"{end}/{project}/{subject}".encode(), "sha256").hex()[:40]
