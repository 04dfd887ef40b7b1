"""What is the example provider's own, beyond the contract of all backends."""

import json
import subprocess
import sys

from tests.support.provider import EXAMPLE

AS_NOLOGIN = """
import pwd, provider
account = pwd.getpwuid
pwd.getpwuid = lambda uid: pwd.struct_passwd([*account(uid)[:6], "/usr/sbin/nologin"])
provider.main()
"""


def test_a_user_who_cannot_log_in_is_refused_and_the_listing_shows_that_nothing_was_made(tmp_path):
    def call(verb):
        command = [sys.executable, "-B", "-c", AS_NOLOGIN, verb, "--state", tmp_path]
        request = json.dumps({"installation": "home", "id": "one"})
        return subprocess.run(command, input=request, cwd=EXAMPLE, capture_output=True, text=True)

    refused = call("create")

    assert refused.returncode == 1
    assert "Run Skerry as a user who can log in" in refused.stderr
    assert json.loads(call("list").stdout) == {"machines": []}
