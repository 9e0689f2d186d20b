"""A file for each sampler: its settings, its dynamics, how it adapts, and its remedies.

In the updates, g estimates the gradient of the log density (with N/n applied), z is standard
normal, h is the step size, T the temperature and m the mass. A sampler at temperature T draws from
the density to the power 1/T. The step size and the temperature may be schedules.

What is set is obeyed exactly. With a step size, the update runs in the caller's coordinates. With
none, sgmc also chooses a preconditioner, unless there is a mass.
"""
