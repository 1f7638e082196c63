"""How the result of a verification is worded, for the store and for a bundle."""

from bastion.audit.log_checker import MAX_PROBLEMS, VerificationReport


def verdict(report: VerificationReport, what: str) -> list[str]:
    missing = [*(f"INCOMPLETE: {text}." for text in report.unaccounted), *(f"Note: {text}." for text in report.notes)]
    if report.problems:
        more = [f"Only the first {MAX_PROBLEMS} problems are shown."] * (len(report.problems) >= MAX_PROBLEMS)
        return [*(f"FAILED: {problem}" for problem in report.problems), *more, *missing]
    counts = f"events: {report.events}, checkpoints: {report.checkpoints}, recordings: {report.recordings}"
    erased = [f"Retention erased {report.erased} of those events."] * bool(report.erased)
    erased += [
        f"The log says that {kind} from before {due['before']} were due, by a period as short as {due['period']}."
        for kind, due in report.retention.items()
    ]
    counts += f", policy versions: {report.policies}"
    if report.unaccounted:
        return [*missing, f"What {what} does have is intact ({counts}).", *erased]
    but = ", but may not be complete" if report.notes else ""
    return [f"ok: {what} verifies ({counts}){but}", *missing, *erased]
