"""Whom a member measures its round trip to, and when the figures are worth a write."""

from collections.abc import Mapping

from meshctl.model.document import Document

MAX_PEERS = 128
_CHANGE = 0.2
_NOISE_S = 0.0005


def peers_to_measure(doc: Document, member: str) -> dict[str, str]:
    """With their addresses. One that is down is left out, so that it is measured anew on its return."""
    surveys = (survey.members for _, survey in sorted(doc.surveys.items()) if member in survey.members)
    names = dict.fromkeys(name for members in surveys for name in members if name != member and doc.is_up(name))
    return {name: doc.members[name].address for name in list(names)[:MAX_PEERS] if name in doc.members}


def is_news(sent: Mapping[str, float], seconds: Mapping[str, float]) -> bool:
    if sent.keys() != seconds.keys():
        return True
    return any(abs(seconds[peer] - old) > max(_CHANGE * old, _NOISE_S) for peer, old in sent.items())
