"""Probes a compute node and advertises what a job would find there."""

__version__ = "0.1.0"
