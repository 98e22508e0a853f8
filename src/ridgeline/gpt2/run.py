"""The training loop."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from ridgeline import timing
from ridgeline.errors import InputError
from ridgeline.gpt2 import checkpoints, devices, options, sampling, weights
from ridgeline.gpt2.planning import Plan
from ridgeline.gpt2.profiling import Recorder
from ridgeline.gpt2.ranks import Ranks
from ridgeline.gpt2.trainer import Trainer, bytes_needed
from ridgeline.hardware import local
from ridgeline.progress import stage
from ridgeline.records import Hardware
from ridgeline.records.training import Sample, Training, Validation

MANY_EPOCHS = 4


class Stepped(NamedTuple):
    step: int
    loss: float
    rate: float
    step_s: float
    tokens_per_s: float
    peak_share: float | None


Event = Stepped | Validation | Sample | Path  # a path is a checkpoint that has been saved


class Run:
    """Every rank runs it. Only the first samples text, saves and reports."""

    def __init__(self, plan: Plan, folder: Path | None, ranks: Ranks, threads: int) -> None:
        self._plan, self._folder, self._ranks = plan, folder, ranks
        self._state, self._settings, self._history = plan.state, plan.state.settings, plan.state.history
        self._resumed_at, self._checkpoint = self.done, plan.checkpoint
        self._step_sequences = self._settings.batch * self._settings.accumulate * ranks.size
        if not ranks.agree(options.for_reports(self._settings), self._state.data_digest, self._state.position):
            raise InputError(
                "The ranks differ in their options, data or checkpoint. Give all the same, on shared disk."
            )
        files = weights.files_of(plan.source) if plan.source and not plan.checkpoint else []

        self._hardware: Hardware | None = local.measure(plan.device, threads) if ranks.leads else None
        ranks.wait()  # the others keep still while it measures
        stage("Building the kernels (cached afterwards)")
        self._kernels, self._clock = devices.kernels(plan.device, threads)
        stage("Loading the weights" if plan.source else "Drawing the weights")
        self._trainer = Trainer(plan.config, self._settings.batch, plan.seq, self._kernels.zeros)
        if plan.checkpoint:
            checkpoints.restore(plan.checkpoint, self._trainer)
        elif files:
            weights.load(self._trainer.weights.named, files, self._state.name)
        else:
            self._trainer.weights.initialise(self._settings.seed)
        ranks.follow_leader(self._trainer.weights.flat)  # CPUs of different kinds may draw different numbers
        self._recorder = Recorder(self._kernels, self._trainer, self._clock)
        if folder and ranks.leads:
            checkpoints.tidy(folder, self._settings.keep)

    @property
    def done(self) -> int:
        return len(self._history.losses)

    @property
    def parameters(self) -> int:
        return sum(tensor.numel() for tensor in self._trainer.weights.named.values())

    def events(self, asked_to_stop: Callable[[], bool] = lambda: False) -> Iterator[Event]:
        """Trains as it is read. If any rank is asked to stop, all finish the step, and it is saved."""
        settings, stopping = self._settings, False
        if self.done == 0:
            yield from self._validate()
        while self.done < settings.steps and not stopping:
            yield self._step()
            if self._is_due(settings.val_every):
                yield from self._validate()
            if self._is_due(settings.sample_every):
                yield from self._sample()
            stopping = any(self._ranks.sums(asked_to_stop()))
            if stopping or self._is_due(settings.save_every):
                yield from self._save()

    def _is_due(self, every: int) -> bool:
        return self.done == self._settings.steps or (every > 0 and self.done % every == 0)

    def _step(self) -> Stepped:
        settings, ranks, trainer, k = self._settings, self._ranks, self._trainer, self._recorder.kernels
        step, tokens, start = self.done + 1, self._step_sequences * self._plan.seq, timing.clock()
        mine = range(self._state.position, self._state.position + self._step_sequences)[ranks.rank :: ranks.size]
        batches = [
            self._plan.data.batch(mine[i :: settings.accumulate], settings.seed) for i in range(settings.accumulate)
        ]
        loss = trainer.find_gradients(k, batches, tokens)
        if ranks.size > 1:
            with self._recorder.collective("gloo:all_reduce", trainer.gradients.flat):
                ranks.add_up(trainer.gradients.flat)
                [loss] = ranks.sums(loss)
        norm, rate = trainer.norm(k, trainer.gradients), settings.rate(step)
        self._check_finite(f"The loss of step {step}", loss)
        self._check_finite(f"The norm of step {step}'s gradient", norm)
        trainer.update(k, norm, clip=settings.clip, rate=rate, decay=settings.weight_decay, step=step)
        self._clock.catch_up()
        self._recorder.end_step(step_s := timing.clock() - start)

        self._state.position += self._step_sequences
        self._history.losses.append(loss)
        self._history.step_s.append(step_s)
        self._history.learning_rates.append(rate)
        self._history.gradient_norms.append(norm)
        return Stepped(step, loss, rate, step_s, tokens / step_s, self._peak_share(step_s))

    def _peak_share(self, step_s: float) -> float | None:
        peak = self._hardware.peak_flops.get("fp32") if self._hardware else None
        return self._recorder.flops / step_s / peak if peak else None

    def _check_finite(self, what: str, value: float) -> None:
        if math.isfinite(value):
            return
        if self.done == 0:
            raise InputError(f"{what} is non-finite ({value}) before any update: the starting weights are at fault.")
        kept = f" {self._checkpoint} is whole, and --resume takes a new --lr." if self._checkpoint else ""
        raise InputError(f"{what} is non-finite ({value}): training has diverged. Lower --lr.{kept}")

    def _validate(self) -> Iterator[Validation]:
        """Always on the same sequences, spread evenly over those that are held out."""
        val, B, T, ranks = self._plan.data.val, self._settings.batch, self._plan.seq, self._ranks
        if not (count := min(len(val), math.ceil(self._settings.val_tokens / T))):
            return
        mine = [i * len(val) // count for i in range(ranks.rank, count, ranks.size)]
        batches = (self._plan.data.checked(val.batch(mine[i : i + B])) for i in range(0, len(mine), B))
        [total] = ranks.sums(sum(self._trainer.loss_sum(self._kernels, batch) for batch in batches))
        self._check_finite(f"The validation loss at step {self.done}", total)
        self._history.validation.append(Validation(self.done, total / (count * T)))
        yield self._history.validation[-1]

    def _sample(self) -> Iterator[Sample]:
        words, settings = self._plan.tokenizer, self._settings
        if not (words and settings.sample_tokens and self._ranks.leads):
            return
        vocabulary = min(words.size, self._plan.config.vocab_size)
        prompt = self._plan.prompt
        seed = settings.seed, self.done
        tokens = sampling.continuation(
            self._kernels, self._trainer, prompt, settings.sample_tokens, vocabulary=vocabulary, seed=seed
        )
        start = words.decode(prompt)
        self._history.samples.append(Sample(self.done, start, words.decode(prompt + tokens)[len(start) :]))
        yield self._history.samples[-1]

    def _save(self) -> Iterator[Path]:
        if self._folder is None:
            return
        norm = self._trainer.norm(self._kernels, self._trainer.weights)
        self._check_finite(f"The norm of the weights after step {self.done}", norm)
        if self._ranks.leads:
            state = msgspec.structs.replace(self._state, settings=options.for_saving(self._settings, self._folder))
            self._checkpoint = checkpoints.save(self._folder, self._trainer, state, self._plan.files)
            yield self._checkpoint
        self._ranks.wait()

    def result(self) -> Training:
        settings, seq = self._settings, self._plan.seq
        shown = {"mode": "train", "batch": settings.batch * settings.accumulate, "seq": seq}
        observed = {"settings": shown, "peak_memory_bytes": bytes_needed(self._plan.config, settings.batch, seq)}
        profile = self._recorder.profile(self._state.name, self._hardware, **observed) if self._hardware else None
        notes = list(self._plan.notes)
        if (epochs := self._state.position / len(self._plan.data.train)) > MANY_EPOCHS:
            notes.append(f"The run went over its data {epochs:,.0f} times, so the model may know parts of it by heart.")
        return Training(
            **msgspec.structs.asdict(self._history),
            name=self._state.name,
            parameters=self.parameters,
            settings=options.for_reports(settings),
            ranks=self._ranks.size,
            resumed_at=self._resumed_at,
            tokens_per_s=self._step_sequences * seq / profile.wall_s if profile else None,
            peak_share=self._peak_share(profile.wall_s) if profile else None,
            checkpoint=self._checkpoint.name if self._checkpoint else None,
            notes=notes,
            profile=profile,
        )
