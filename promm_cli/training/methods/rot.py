"""Rotation prediction without the consistency term (Xu, Xiao and López, 2019)."""

from pydantic import NonNegativeFloat

from promm_cli.training.methods.rot_consistency import RotationOptions, RotConsistency


class RotOptions(RotationOptions):
    lambda_consistency: NonNegativeFloat = 0.0


class Rot(RotConsistency):
    Options = RotOptions
