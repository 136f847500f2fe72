// The present step, and playing. While a camera plays it is the clock, so the plots never run ahead of the picture.
"use strict";

const UNKNOWN_RATE_HZ = 10;

class Player {
  constructor(controlHz, onStep) {
    this.controlHz = controlHz;
    this.onStep = onStep;
    this.cameras = [];
    this.steps = 1;
    this.position = 0; // In steps, with the share of the present one that has passed.
    this.isPlaying = false;
    byId("play").onclick = () => this.toggle();
    byId("seek").oninput = (event) => this.seek(Number(event.target.value));
    byId("speed").onchange = (event) => event.target.blur();
    // A hidden tab gets no animation frames, and its videos would play on into the next episodes of their files.
    document.onvisibilitychange = () => this.isPlaying && this.pauseAt(this.step);
  }

  get step() {
    return Math.min(Math.floor(this.position), this.steps - 1);
  }

  get #stepsASecond() {
    return (this.controlHz ?? UNKNOWN_RATE_HZ) * Number(byId("speed").value);
  }

  // Begin another episode. One that was playing goes on into it.
  reset(steps) {
    this.steps = steps;
    this.cameras = [];
    byId("seek").max = steps - 1;
    this.position = 0;
    this.#announce();
  }

  add(camera) {
    this.cameras.push(camera);
    camera.show(this.step);
  }

  toggle() {
    if (!this.isPlaying && this.step === this.steps - 1) this.seek(0);
    this.#setPlaying(!this.isPlaying);
    if (!this.isPlaying) return this.seek(this.step);
    this.latestTime = performance.now();
    this.frameRequest = requestAnimationFrame(() => this.#advance());
  }

  #setPlaying(isPlaying) {
    this.isPlaying = isPlaying;
    cancelAnimationFrame(this.frameRequest);
    byId("play").textContent = isPlaying ? "Pause" : "Play";
  }

  pauseAt(step) {
    this.#setPlaying(false);
    this.seek(step);
  }

  seek(step) {
    this.position = clamp(step, 0, this.steps - 1);
    for (const camera of this.cameras) camera.show(this.step);
    this.#announce();
  }

  #advance() {
    const now = performance.now();
    const earlierStep = this.step;
    const [leader, ...followers] = this.cameras.filter((camera) => !camera.isBroken);
    if (!leader) this.position += (Math.min(now - this.latestTime, 250) / 1000) * this.#stepsASecond;
    else if (leader.isReady) this.position = leader.position;
    this.latestTime = now;
    if (this.position >= this.steps - 1) return this.pauseAt(this.steps - 1);

    leader?.run(this.#stepsASecond, this.position);
    for (const camera of followers) {
      if (leader.isReady) camera.run(this.#stepsASecond, this.position);
      else camera.show(this.step);
    }
    if (this.step !== earlierStep) this.#announce();
    this.frameRequest = requestAnimationFrame(() => this.#advance());
  }

  #announce() {
    const seconds = this.controlHz ? ` · ${(this.step / this.controlHz).toFixed(2)} s` : "";
    byId("seek").value = this.step;
    byId("clock").textContent = `step ${this.step} / ${this.steps - 1}${seconds}`;
    this.onStep(this.step);
  }
}
