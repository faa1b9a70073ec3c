"""Why a real arm is not where its controller believes."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from psom.arrays import Floats
from psom.sim.chain import SerialChain
from psom.sim.sections import RobotSettings

_WAVES = 4
_WAVELENGTH_MM = 1500.0
_SAMPLES = 512


class RobotErrors:
    """Wrong link lengths and joint zeros, joints that give, and a smooth miss with no cause.

    `error_seed` fixes the draws, so a larger setting gives the same errors, enlarged.
    """

    def __init__(self, settings: RobotSettings, chain: SerialChain, workspace_mm: Floats) -> None:
        self._settings, self._nominal, self._workspace_mm = settings, chain, workspace_mm
        self._compliance = np.array(settings.compliance_deg_per_nm) * ~chain.slides
        self.depend_on_joints = bool(
            settings.link_error_mm or settings.zero_error_deg or self._compliance.any()
        )

    @cached_property
    def chain(self) -> SerialChain:
        """The chain with its real lengths. Joints that share a point still do."""
        joints, flange = self._nominal.joint2parent, self._nominal.flange2last
        steps_mm = np.vstack([joints.translation_mm, flange.translation_mm])
        lengths_mm = np.linalg.norm(steps_mm, axis=1)
        errors_mm = self._settings.link_error_mm * self._draws[0]
        steps_mm *= (1 + errors_mm / np.where(lengths_mm > 0, lengths_mm, np.inf))[:, None]
        return replace(
            self._nominal,
            joint2parent=replace(joints, translation_mm=steps_mm[:-1]),
            flange2last=replace(flange, translation_mm=steps_mm[-1]),
        )

    def true_joints_deg(self, joints_deg: Floats) -> Floats:
        """The real angles at these readings: q + zero error + compliance * gravity torque(q)."""
        if not self.depend_on_joints:
            return joints_deg
        settings, chain = self._settings, self.chain
        true_deg = joints_deg + settings.zero_error_deg * self._draws[1, :-1] * ~chain.slides
        if not self._compliance.any():
            return true_deg
        frames = chain.frames(true_deg)
        light_mm = chain.tool2base(frames, settings.tool_mm).translation_mm
        torques_nm = chain.gravity_torques_nm(frames, settings.payload_kg, light_mm)
        return true_deg + self._compliance * torques_nm

    def smooth_miss_mm(self, commanded_mm: Floats) -> Floats:
        if not self._settings.error_mm:
            return np.zeros_like(commanded_mm)
        wave_vectors, phases, amplitudes_mm = self._waves
        return np.sin(commanded_mm @ wave_vectors + phases) @ amplitudes_mm

    @cached_property
    def _draws(self) -> Floats:
        random = np.random.default_rng([self._settings.error_seed, 1])
        return random.normal(size=(2, len(self._nominal.axes) + 1))

    @cached_property
    def _waves(self) -> tuple[Floats, Floats, Floats]:
        """Plane waves whose sum has the set mean length over the workspace."""
        random = np.random.default_rng(self._settings.error_seed)
        directions = random.normal(size=(3, _WAVES))
        wave_vectors = directions / np.linalg.norm(directions, axis=0)
        wave_vectors *= 2 * np.pi / _WAVELENGTH_MM
        phases = random.uniform(0, 2 * np.pi, _WAVES)
        amplitudes = random.normal(size=(_WAVES, 3))
        low_mm, high_mm = self._workspace_mm
        samples_mm = random.uniform(low_mm, high_mm, size=(_SAMPLES, 3))
        misses = np.sin(samples_mm @ wave_vectors + phases) @ amplitudes
        scale_mm = self._settings.error_mm / np.linalg.norm(misses, axis=1).mean()
        return wave_vectors, phases, amplitudes * scale_mm
