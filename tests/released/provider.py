#!/usr/bin/env python3
"""A `command` backend that is carried in the backup. Its machines are all one sshd."""

import fcntl
import json
import sys

path, host, port, verb = sys.argv[1:]
request = json.load(sys.stdin)
where = {"state": "running", "host": host, "port": int(port), "user": "root"}
with open(path, "r+") as file:
    fcntl.flock(file, fcntl.LOCK_EX)
    keys = json.load(file)
    if verb == "create":
        keys[request["id"]] = request["public_key"]
        reply = {"id": request["id"], **where}
    elif verb == "delete":
        keys.pop(request["id"], None)
        reply = {}
    else:
        reply = {"machines": [{"id": id_, **where} for id_ in keys]}
    if verb != "list":
        file.seek(0)
        json.dump(keys, file)
        file.truncate()
print(json.dumps(reply))
