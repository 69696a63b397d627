"""Property tests are seeded and have no deadline, so that a busy machine cannot fail them."""

from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.register_profile("fuzz", max_examples=10_000, deadline=None, database=None)  # --hypothesis-profile fuzz
settings.load_profile("quick")
