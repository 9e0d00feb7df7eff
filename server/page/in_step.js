// PlayersInStep plays several videos as one. The longest leads, and a shorter one waits on its last frame.

/** A player that is further off than this many seconds jumps. One that is nearer changes its speed until it is level. */
const JUMP_SECONDS = 0.25;
const CATCH_UP_SECONDS = 0.25;
const TOLERATED_SECONDS = 0.01;

export class PlayersInStep {
  isPlaying = false;
  speed = 1;

  /** @param {HTMLVideoElement[]} players whose durations are known */
  constructor(players) {
    this.players = players;
    this.leader = players.reduce((longest, player) => (player.duration > longest.duration ? player : longest));
  }

  /** @param {number} seconds */
  seek(seconds) {
    for (const player of this.players) {
      player.pause();
      player.currentTime = Math.min(seconds, player.duration);
    }
  }

  /** Call this for each frame that the browser draws. */
  keepInStep() {
    if (!this.isPlaying) return;
    if (this.leader.ended) this.seek(0);
    // Nobody starts until all have found their place.
    if (this.players.some((player) => player.seeking)) return;
    const now = this.leader.currentTime;
    const running = this.players.filter((player) => !player.ended && now < player.duration);
    if (running.some((player) => Math.abs(now - player.currentTime) > JUMP_SECONDS)) return this.seek(now);
    for (const player of running) {
      const lag = now - player.currentTime;
      const boost = Math.abs(lag) < TOLERATED_SECONDS ? 0 : Math.max(-0.5, Math.min(lag / CATCH_UP_SECONDS, 0.5));
      player.playbackRate = this.speed * (1 + boost);
      // A pause that comes before playback has begun rejects the promise, which does no harm.
      if (player.paused) player.play().catch(() => {});
    }
  }
}
