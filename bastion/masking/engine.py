"""Compiles the detectors, and applies them as a plan says."""

from collections.abc import Sequence

from bastion.masking.detectors import BUILT_IN
from bastion.masking.detectors.contract import Detector
from bastion.masking.plan import Plan
from bastion.masking.scanner import Scanner
from bastion.masking.stream import Stream


class Masker:
    """One plan, ready to use. Threads may share it."""

    def __init__(self, scanner: Scanner, detectors: Sequence[Detector], plan: Plan) -> None:
        self.plan = plan
        self._scanner = scanner
        self._detectors = detectors

    def redact(self, text: str) -> str:
        """The copy for storage: every kind is masked, revealed or not, with one `*` a code point."""
        stream = Stream(self._scanner, self._detectors, frozenset(), terminal=False)
        # Command lines may hold lone surrogates, and must come back as they were.
        stored = stream.feed(text.encode(errors="surrogatepass"))[1] + stream.close()[1]
        return stored.decode(errors="surrogatepass")

    def stream(self, terminal: bool) -> Stream:
        return Stream(self._scanner, self._detectors, self.plan.reveal, terminal=terminal)


class Engine:
    """Takes tens of milliseconds to make, so make it off the event loop. Threads may share it."""

    def __init__(self) -> None:
        self._detectors = {detector.kind: detector for detector in BUILT_IN}
        self._scanner = Scanner(BUILT_IN)

    def masker(self, plan: Plan) -> Masker:
        if unknown := plan.detect - self._detectors.keys():
            known = ", ".join(sorted(self._detectors))
            raise ValueError(f"no detector for {', '.join(sorted(unknown))}; choose from {known}")
        return Masker(self._scanner, [self._detectors[kind] for kind in sorted(plan.detect)], plan)
