"""Before `--watch` loads a file again, undo what the last version may have set."""

import keras


def reset() -> None:
    keras.backend.clear_session(free_memory=False)  # automatic names count from the start again
    keras.config.set_floatx("float32")
    keras.config.set_image_data_format("channels_last")
