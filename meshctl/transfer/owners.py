"""Which of the receiver's users and groups a sender's numbers stand for."""

import os
import stat
import struct
from typing import NamedTuple, Self

from msgspec.structs import replace

from meshctl.base.accounts import Ids
from meshctl.transfer.messages import Attributes, Offer

_ACLS = (b"system.posix_acl_access", b"system.posix_acl_default")
_ROOTS_XATTRS = (b"security.", b"trusted.")
_ACL_HEADER_BYTES = 4
_ACL_ENTRY = struct.Struct("<HHI")  # a tag, rights and an id
_NAMED_USER, _NAMED_GROUP = 2, 8


class Owners(NamedTuple):
    """Numbers that are not listed stay as they are."""

    uids: dict[int, int] = {}
    gids: dict[int, int] = {}
    sole: Ids | None = None  # who gets everything
    is_wary: bool = False  # of the sender: no file may give more rights than `account` has
    account: Ids | None = None  # of the program's user

    @classmethod
    def of(cls, offer: Offer, sole: Ids | None, account: Ids | None, is_wary: bool = False) -> Self:
        return cls._mapping(offer, sole, account)._replace(is_wary=is_wary, account=account)

    @classmethod
    def _mapping(cls, offer: Offer, sole: Ids | None, account: Ids | None) -> Self:
        """The program's user keeps their files. Whoever had that user's new number takes the old, so none merge.

        Where no program's user is known, an ordinary user's files become those of another.
        """
        if offer.account and account:
            (uid, gid), (new_uid, new_gid) = offer.account, account
            if os.geteuid() != 0:  # it can give files to nobody else
                return cls({uid: new_uid}, {gid: os.getegid()}, sole)
            return cls({new_uid: uid, uid: new_uid}, {new_gid: gid, gid: new_gid}, sole)
        if offer.user[0] != 0 and os.geteuid() != 0:
            return cls({offer.user[0]: os.geteuid()}, {offer.user[1]: os.getegid()}, sole)
        return cls(sole=sole)

    def local(self, uid: int, gid: int) -> Ids:
        return self.sole or (self.uids.get(uid, uid), self.gids.get(gid, gid))

    def made_safe(self, wanted: Attributes, *, is_folder: bool) -> Attributes:
        """Without capabilities, and without a set-id bit for anyone but the program's user."""
        if not self.is_wary or (self.account and self.account[0] == 0):
            return wanted
        is_theirs = self.local(wanted.uid, wanted.gid) == self.account
        mode = wanted.mode if is_folder or is_theirs else wanted.mode & ~(stat.S_ISUID | stat.S_ISGID)
        xattrs = {name: value for name, value in wanted.xattrs.items() if not name.startswith(_ROOTS_XATTRS)}
        return replace(wanted, mode=mode, xattrs=xattrs)

    def local_xattrs(self, xattrs: dict[bytes, bytes]) -> dict[bytes, bytes]:
        return {name: self._local_acl(value) if name in _ACLS else value for name, value in xattrs.items()}

    def _local_acl(self, acl: bytes) -> bytes:
        header, rest, maps = (
            acl[:_ACL_HEADER_BYTES],
            acl[_ACL_HEADER_BYTES:],
            {_NAMED_USER: self.uids, _NAMED_GROUP: self.gids},
        )
        if len(rest) % _ACL_ENTRY.size:
            return acl  # the kernel refuses it
        entries = [(tag, maps.get(tag, {}).get(id, id), rights) for tag, rights, id in _ACL_ENTRY.iter_unpack(rest)]
        return header + b"".join(_ACL_ENTRY.pack(tag, rights, id) for tag, id, rights in sorted(entries))
