"""Probes a compute node and advertises what a job would find there."""

__version__ = "0.2.0"
