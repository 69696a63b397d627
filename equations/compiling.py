"""Compiler options for the small programs that we run, whose compilation takes longer than their work."""

# Together these cut the time to compile by more than half on a CPU, and leave the speed alone.
QUICK = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
