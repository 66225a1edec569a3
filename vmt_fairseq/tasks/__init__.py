"""The task `variational_translation`, which selects and prepares the data of each step."""

# Importing Fairseq registers the plugin, which imports this package. Doing it first ensures that no
# module here is partially initialized at that time.
import fairseq  # noqa: F401
