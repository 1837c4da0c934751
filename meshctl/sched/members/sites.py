"""Telling a member that has come back from a copy of its data directory.

A directory may join at another site than the mesh last knew only if that can make neither a second writer nor a start
on old state, or if an operator has accepted it.
"""

from meshctl.model.document import Document
from meshctl.model.members import Member, Report, Site


def last_write(doc: Document, member: str) -> int:
    """The revision that the member's bookmark follows. Only the member writes these records."""
    return max(doc.revision_of(Report.key_of(member)), doc.revision_of(Site.key_of(member)))


def known_site(doc: Document, member: str) -> Site | None:
    """Not one from before the member joined as 0.1.0."""
    site = doc.table(Site).get(member)
    return site if site and doc.revision_of(site.key) >= doc.revision_of(Member.key_of(member)) else None


def what_differs(doc: Document, member: Member, here: Site) -> str | None:
    """From where the mesh last knew this member's directory to be. What either side cannot read is not compared."""
    if (known := doc.members.get(member.name)) is None:
        return None
    another_directory = f"was last in another directory ({known.data_dir})"
    if (there := known_site(doc, member.name)) is None:
        return None if known.data_dir == member.data_dir else another_directory
    if there.given_up or (there.mount, there.inode) == (here.mount, here.inode):
        return None
    if _differ(there.machine, here.machine) or _differ(there.hardware, here.hardware):
        return f"was last on another machine ({known.address})"
    is_copy = there.inode != here.inode or _differ(there.born_ns, here.born_ns)
    return another_directory if is_copy or there.path != here.path else None


def _differ(one: object, other: object) -> bool:
    return None not in (one, other) and one != other


def what_is_at_stake(doc: Document, member: str, bookmark: int) -> str | None:
    """If the member went on from a directory with this bookmark, at another site. `doc` has the instances."""
    site, held = known_site(doc, member), doc.held_by(member)
    if site is None:  # 0.1.0 let a directory join from anywhere, and left no way to tell a clean stop
        return None
    if not site.stopped and (active := sorted(id for id, each in held.items() if each.active)):
        return f"{active[0]} may still be running there"
    if bookmark < last_write(doc, member) and (kept := sorted(id for id in held if held[id].has_state)):
        return f"the state of {kept[0]} may be newer there"
    return None
