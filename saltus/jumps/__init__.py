"""The main job: where a coefficient jumps, and to what."""
