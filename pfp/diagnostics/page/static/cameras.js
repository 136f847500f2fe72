// One camera's video, in which step i is shown from times[i] to times[i + 1]. The file may hold other episodes too.
"use strict";

const PLAYBACK_RATES = [0.0625, 16]; // What browsers accept.
const CATCH_UP_SECONDS = 0.25; // A camera that is out of step makes that up in about this time,
const SEEK_BEYOND_SECONDS = 0.5; // unless it is this far out.

class Camera {
  constructor(content, tile, onSize) {
    this.times = unpack(content.times);
    this.steps = this.times.length - 1;
    this.wantedStep = null;
    this.isBroken = false;
    this.video = element("video", { muted: true, playsInline: true, preload: "auto", src: `page/${content.video}` });
    this.video.style.visibility = "hidden"; // Its first frame may be another episode's.
    this.video.onloadedmetadata = () => {
      onSize(this.video.videoWidth / this.video.videoHeight);
      tile.classList.toggle("coarse", this.video.videoHeight <= 128);
      this.#seek();
    };
    this.video.onseeked = () => {
      this.video.style.visibility = "";
      this.#seek();
    };
    this.video.onerror = () => {
      this.isBroken = true;
      const problem = content.isLinked
        ? "Cannot play the dataset's own video: the link to it is broken, or this browser lacks its codec. " +
          "Set page.link_videos=false for copies."
        : `Cannot play page/${content.video}: it is missing, or this browser lacks H.264.`;
      this.video.replaceWith(element("p", { className: "problem" }, problem));
    };
    tile.prepend(this.video);
  }

  get isReady() {
    return this.wantedStep === null && !this.video.seeking && this.video.readyState >= this.video.HAVE_CURRENT_DATA;
  }

  // In steps, as `Player.position`.
  get position() {
    const { times } = this;
    const time = this.video.currentTime;
    let low = 0;
    let high = this.steps - 1;
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (times[middle] <= time) low = middle;
      else high = middle - 1;
    }
    return low + Math.max(0, (time - times[low]) / (times[low + 1] - times[low]));
  }

  // Stand still at exactly this step's frame.
  show(step) {
    this.video.pause();
    this.wantedStep = step;
    this.#seek();
  }

  // A new seek would cancel the one under way, and a drag would then show nothing until it ends.
  #seek() {
    if (this.wantedStep === null || this.video.seeking || this.video.readyState < this.video.HAVE_METADATA) return;
    const middle = (this.times[this.wantedStep] + this.times[this.wantedStep + 1]) / 2;
    this.wantedStep = null;
    if (Math.abs(this.video.currentTime - middle) > 1e-5) this.video.currentTime = middle;
  }

  // Play at this rate, and keep near this position.
  run(stepsASecond, position) {
    if (!this.isReady) return;
    const lag = (position - this.position) / stepsASecond;
    if (Math.abs(lag) > Math.max(SEEK_BEYOND_SECONDS, 1 / stepsASecond)) return this.show(Math.floor(position));
    const stepSeconds = (this.times[this.steps] - this.times[0]) / this.steps;
    const isInStep = Math.abs(lag * stepsASecond) < 0.25;
    const hurry = isInStep ? 1 : clamp(1 + lag / CATCH_UP_SECONDS, 0.5, 2);
    this.video.playbackRate = clamp(stepsASecond * stepSeconds * hurry, ...PLAYBACK_RATES);
    // A pause or another episode may interrupt it, and `onerror` reports the rest.
    if (this.video.paused && !this.video.ended) this.video.play().catch(() => {});
  }

  // Browsers hold only a few dozen decoders, and free one late unless they are told.
  close() {
    this.video.onerror = null;
    this.video.removeAttribute("src");
    this.video.load();
  }
}
