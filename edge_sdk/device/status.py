"""A device's own account of itself, from its state folder. It changes nothing and uses no network."""

import dataclasses
from pathlib import Path
from typing import Any

from edge_sdk.device.conditions import Policy, stored_policy
from edge_sdk.device.data.store import ExampleStore
from edge_sdk.device.state import files as names
from edge_sdk.device.state.enrolment import stored_enrolment
from edge_sdk.device.state.journal import Journal
from edge_sdk.errors import StateError
from edge_sdk.files import lock_folder, read_record
from edge_sdk.privacy.accounting import epsilon_for
from edge_sdk.privacy.ledger import Ledger


def device_status(folder: Path) -> dict[str, Any]:
    enrolment, entry = stored_enrolment(folder), Journal(folder).entry
    spent, policy = read_record(folder / names.LEDGER, Ledger) or Ledger(), stored_policy(folder)
    terms = enrolment.invite.terms if enrolment else None
    noised = terms is not None and (terms.epsilon is not None or spent.rho > 0)
    return {
        "plan": enrolment and enrolment.invite.plan,
        "server": enrolment and enrolment.invite.address,
        "running": _is_running(folder),
        "opted_out": names.has_opted_out(folder),
        "activity": "opted out" if names.has_opted_out(folder) else entry.activity or "no visit yet",
        "asked_to_wait_seconds": round(entry.pause),
        "examples": len(ExampleStore(entry.store or folder)),
        "examples_last_used": 0 if names.has_opted_out(folder) else entry.rows,
        "contributions": entry.contributions,
        "round": entry.last_round,
        "sent_bytes": entry.sent,
        "received_bytes": entry.received,
        "bytes_today": sum(entry.hours),
        "daily_cap_bytes": int(policy.daily_mb * 1e6),
        "aggregation": terms and terms.aggregation,
        "smallest_sum": terms and terms.minimum,
        "noised_uploads": spent.uploads,
        "epsilon": (epsilon_for(spent.rho, terms.delta) if spent.rho else 0.0) if terms and noised else None,
        "epsilon_budget": terms and terms.epsilon,
        "delta": terms.delta if terms and noised else None,
        "policy": {name: value for name, value in dataclasses.asdict(policy).items() if value != getattr(Policy, name)},
        "release": (folder / names.RELEASE).exists(),
        "personal_model": (folder / names.PERSONAL).exists(),
    }


def _is_running(folder: Path) -> bool:
    try:
        if (folder / "lock").exists():
            lock_folder(folder).close()
    except StateError:
        return True
    return False
