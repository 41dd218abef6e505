"""Show a model's own failure without the frames of paritylab or its framework."""

import re
import traceback

from paritylab.core.sources import is_users


def users_traceback(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    text = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
    return re.sub(r"\x1b\[[0-9;]*m", "", text).rstrip()
