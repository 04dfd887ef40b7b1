"""UploadService, called as a client in another language would call it."""

import hashlib
import io
import tarfile

import grpc

from skerry.runs.v1.uploads_pb2 import WriteUploadRequest
from skerry.runs.v1.uploads_pb2_grpc import UploadServiceStub


class Archive:
    def __init__(self, system, content):
        self._system = system
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as tar:
            member = tarfile.TarInfo("file")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        self.data = packed.getvalue()
        self.digest = hashlib.sha256(self.data).hexdigest()

    def write(self, offset=0, data=b"", **fields):
        """Returns how much the server has."""
        whole = {"digest": self.digest, "size_bytes": len(self.data), **fields}
        request = WriteUploadRequest(offset=offset, data=data, **whole)
        token = [("authorization", f"Bearer {self._system.token}")]
        with grpc.insecure_channel(self._system.address) as channel:
            return UploadServiceStub(channel).WriteUpload(request, metadata=token).stored_bytes

    def send(self):
        offset = self.write()
        while offset < len(self.data):
            offset = self.write(offset, self.data[offset : offset + 2**20])
        return {"path": "file", "upload": self.digest}
