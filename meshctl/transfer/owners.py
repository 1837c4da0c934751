"""Which of the receiver's users and groups a sender's numbers stand for."""

import os
import struct
from typing import NamedTuple, Self

from meshctl.base.accounts import Ids
from meshctl.transfer.messages import Offer

_ACLS = (b"system.posix_acl_access", b"system.posix_acl_default")
_ACL_HEADER_BYTES = 4
_ACL_ENTRY = struct.Struct("<HHI")  # a tag, rights and an id
_NAMED_USER, _NAMED_GROUP = 2, 8


class Owners(NamedTuple):
    """Numbers that are not listed stay as they are."""

    uids: dict[int, int] = {}
    gids: dict[int, int] = {}
    sole: Ids | None = None  # who gets everything

    @classmethod
    def of(cls, offer: Offer, sole: Ids | None, account: Ids | None) -> Self:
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
