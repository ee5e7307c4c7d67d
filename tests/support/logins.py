"""A login for tests, in which the bearer token is the user's name."""

from ponder.server import Caller

CALLERS = {"ada": Caller("ada"), "bob": Caller("bob"), "operator": Caller("olga", "operator")}


def authenticate(request):
    return CALLERS.get(request.headers.get("authorization", "").removeprefix("Bearer "))
