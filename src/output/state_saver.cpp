#include "output/state_saver.h"

#include <algorithm>
#include <array>
#include <boost/scope/scope_exit.hpp>
#include <cmath>

#include "core/text.h"
#include "engine/encoded_clip.h"
#include "engine/sparse_attention.h"
#include "formats/disk_tensor.h"
#include "output/saved_kv_cache.h"

namespace mutoscope {
namespace {

// By default a state is saved this often, unless that would take more than this share of the time. Until a save has
// been timed, the disk is taken to have this speed.
constexpr double kUsualSeconds = 30;
constexpr double kShareOfTime = 0.01;
constexpr double kBytesPerSecond = 500e6;

constexpr const char* kSampledVideo = "sampled.video";
constexpr const char* kSampledAudio = "sampled.audio";

constexpr std::array kCacheCounts{std::pair("counts.steps", &Report::Cache::steps),
                                  std::pair("counts.reused_steps", &Report::Cache::reused_steps),
                                  std::pair("counts.compressions", &Report::Cache::compressions),
                                  std::pair("counts.dropped_tokens", &Report::Cache::dropped_tokens)};
constexpr std::array kAttentionSums{std::pair("attention.heads", &SparseTally::heads),
                                    std::pair("attention.densities", &SparseTally::densities),
                                    std::pair("attention.squared_errors", &SparseTally::squared_errors),
                                    std::pair("attention.worst_error", &SparseTally::worst_error)};

// The back end computes in bf16 or f32, and f32 holds both exactly.
DType stored_type_of(const Tensor& tensor) { return tensor.dtype() == DType::bf16 ? DType::f32 : tensor.dtype(); }

std::vector<TensorEntry> entries_for(const std::map<std::string, Tensor>& tensors) {
  std::vector<TensorEntry> entries;
  entries.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) entries.push_back({name, tensor.shape(), stored_type_of(tensor)});
  return entries;
}

std::map<std::string, Tensor> copies_of(const std::map<std::string, StoredTensor>& stored) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, tensor] : stored) {
    if (SavedKvCache::is_its_name(name)) continue;
    const Tensor& copy = tensors[name] = Tensor::empty(tensor.shape, tensor.dtype);
    std::copy_n(tensor.file.share(tensor.offset).get(), tensor.bytes(), copy.data());
    tensor.finish_reading();
  }
  return tensors;
}

}  // namespace

StateSaver::StateSaver(RunState& state, const OutputDescription& output, Report& report, Ops& ops, const Ranks& ranks)
    : state_(state),
      output_(output),
      report_(report),
      ops_(ops),
      ranks_(ranks),
      journal_(output, state.header().run),
      is_sampled_(state.header().is_sampled),
      steps_done_(state.header().step) {
  if (state.resumes()) journal_.adopt(state.header().finished);
  if (steps_done_ > 0) saved_ = read_snapshot();
}

Snapshot StateSaver::read_snapshot() const {
  Snapshot snapshot{.step = steps_done_, .tensors = copies_of(state_.stored()), .source = state_.path()};
  if (ranks_.count() == 1 || is_sampled_) return snapshot;
  std::string bytes = safetensors_header(entries_for(snapshot.tensors), {});
  for (const auto& [name, tensor] : snapshot.tensors) bytes += bytes_of(tensor);
  bytes = first_ranks_text(ranks_.everyone(), bytes);
  if (!ranks_.leads()) snapshot.tensors = copies_of(read_safetensors(File::in_memory("the state", bytes)).tensors);
  return snapshot;
}

Latents StateSaver::sample(const Job& job, Networks& networks, Hooks hooks) {
  if (is_sampled_) return sampled_latents();
  if (state_.is_on()) hooks.snapshots = this;
  if (hooks.emit) {
    hooks.emit = [this, emit = hooks.emit](const Tensor& chunk) {
      finished_frames_ += chunk.size(1);
      if (finished_frames_ > journal_.frames()) journal_.add({chunk});
      emit(chunk);
    };
  }
  hooks.finish_window = [this](const Latents& so_far) {
    finished_frames_ = so_far.video.size(1);
    if (!output_.path.empty()) journal_.catch_up_if_there_is_room(so_far);
  };
  try {
    return job.denoise(networks, hooks);
  } catch (const Diverged&) {
    state_.end();  // A resumed run would diverge again.
    throw;
  } catch (...) {
    save_after_stop();
    throw;
  }
}

Latents StateSaver::sampled_latents() {
  Latents all = output_.latents;
  if (!ranks_.leads()) return all;
  if (all.is_chunked()) throw InputError(state_.path() + ": is damaged. Delete it, and run the job again");
  if (state_.header().finished.frames == all.video.size(1)) {
    all.video = disk_latents(all.video.shape(), output_.path);
    if (all.audio) all.audio = disk_tensor(all.audio.shape(), output_.path);
    recall_windows(all);
  } else {
    all.video = saved_->tensor(kSampledVideo, all.video.shape());
    if (all.audio) all.audio = saved_->tensor(kSampledAudio, all.audio.shape());
  }
  arrive();
  return all;
}

std::optional<Report::Attention> StateSaver::attention() {
  if (report_.settings.attention != "sparse") return {};
  try {
    attention_ += take_tally_of_all(ops_, ranks_);
  } catch (const Cancelled&) {
    // The finished latents must still be saved, and the next operation sees the stop too.
    if (!state_.is_on()) return {};
  }
  return attention_reached(attention_);
}

void StateSaver::reach(Snapshot snapshot) {
  if (report_.settings.attention == "sparse") attention_ += take_tally_of_all(ops_, ranks_);
  steps_done_ = snapshot.step;
  const bool needs_all_ranks = !snapshot.kv_cache.empty();
  const bool is_time = state_.is_on() && ranks_.leads() && is_due(snapshot);
  unsaved_ = with_counts(std::move(snapshot));
  if (needs_all_ranks ? ranks_.agree(is_time ? 1 : 0) == 0 : !is_time) return;
  const Stopwatch stopwatch;
  save(*unsaved_, false, bytes_of_output());
  seconds_to_save_ = stopwatch.seconds();
  since_saving_ = Stopwatch();
  cost_.calls += 1;
  cost_.seconds += seconds_to_save_;
}

StateSaver::Reached StateSaver::with_counts(Snapshot snapshot) const {
  for (const auto& [name, count] : kCacheCounts) snapshot.set_number(name, static_cast<double>(report_.cache.*count));
  for (const auto& [name, sum] : kAttentionSums) snapshot.set_number(name, attention_.*sum);
  return {std::move(snapshot), journal_.mark(), journal_.frames() >= finished_frames_};
}

bool StateSaver::is_due(const Snapshot& snapshot) const {
  if (const std::optional<double> interval = report_.settings.save_every) return since_saving_.seconds() >= *interval;
  int64_t bytes = 0;
  for (const auto& [name, tensor] : snapshot.tensors) bytes += tensor.bytes();
  for (const Tensor& view : snapshot.kv_cache) bytes += view.bytes() * ranks_.count();
  const double seconds = std::max(seconds_to_save_, static_cast<double>(bytes) / kBytesPerSecond);
  return since_saving_.seconds() >= std::max(kUsualSeconds, seconds / kShareOfTime);
}

// Tiles wait on the disk in f32. A bit a pixel is ample for a video codec.
int64_t StateSaver::bytes_of_output() const {
  const VideoFormat& video = output_.video;
  const int64_t pixels = video.frames * video.height * video.width;
  const bool is_raw = holds_tensors(output_.path) || report_.plan.networks.back().tiles > 1;
  return output_.latents.video.bytes() + (is_raw ? pixels * 3 * size_of(DType::f32) : pixels / 8);
}

void StateSaver::save(const Reached& reached, bool is_sampled, int64_t spare_bytes) {
  // A stop would cut the back end's copies short.
  const boost::scope::scope_exit watch_again([this, stop = ops_.stop()] { ops_.watch(stop); });
  ops_.watch({});
  const Snapshot& snapshot = reached.snapshot;
  SavedKvCache kv_cache(snapshot.kv_cache, ops_.backend(), ranks_);
  std::vector<TensorEntry> entries = entries_for(snapshot.tensors);
  entries.insert(entries.end(), kv_cache.entries().begin(), kv_cache.entries().end());
  for (const TensorEntry& entry : entries) spare_bytes += element_count(entry.shape) * size_of(entry.dtype);

  const auto fill = [&](const StateFile::Sink& sink) {
    for (const auto& [name, tensor] : snapshot.tensors) {
      const DType type = stored_type_of(tensor);
      const bool is_ready = tensor.place() == Place::host && tensor.is_contiguous() && tensor.dtype() == type;
      sink(is_ready ? tensor : ops_.backend().download(tensor, type));
    }
    kv_cache.gather(sink);
  };
  StateHeader header = state_.header();
  std::tie(header.step, header.is_sampled, header.finished) = std::tie(snapshot.step, is_sampled, reached.finished);
  bool is_saved = false;
  if (ranks_.leads() && (!reached.is_in_journal || !has_room_beside(output_.path, spare_bytes))) {
    state_.note_failure(output_.path + ": its disk has too little room for both the state and the video");
  } else {
    is_saved = state_.write(header, entries, fill);
  }
  // The other ranks send their caches whether or not rank 0 can write them.
  if (ranks_.count() > 1) kv_cache.gather([](const Tensor&) {});
  if (!is_saved) return;
  if (header.finished.frames > 0) journal_.keep();
  unsaved_.reset();
}

// Ranks exchange nothing after a stop, so a KV cache that they share can't be gathered then.
void StateSaver::save_after_stop() {
  if (!unsaved_ || !state_.is_on() || !ranks_.leads()) return;
  if (ranks_.count() == 1 || unsaved_->snapshot.kv_cache.empty()) save(*unsaved_, false, output_.latents.video.bytes());
  unsaved_.reset();
}

void StateSaver::save_sampled() {
  if (is_sampled_ || !state_.is_on() || !ranks_.leads()) return;
  Snapshot snapshot{.step = steps_done_};
  if (finished_frames_ == 0) {
    snapshot.tensors[kSampledVideo] = output_.latents.video;
    if (output_.latents.audio) snapshot.tensors[kSampledAudio] = output_.latents.audio;
  }
  unsaved_.reset();
  // A family with a loop of its own may have reported no steps.
  if (steps_done_ > 0) save(with_counts(std::move(snapshot)), true, bytes_of_output());
}

void StateSaver::finish() {
  state_.finish();
  journal_.discard();
}

void StateSaver::forget_kv_cache() {
  if (unsaved_ && !unsaved_->snapshot.kv_cache.empty()) unsaved_.reset();
}

Tensor StateSaver::recall_chunk(const Shape& shape) {
  Tensor chunk = Tensor::empty(shape);
  if (ranks_.leads()) journal_.read({chunk}, finished_frames_);
  ranks_.everyone().broadcast(chunk);
  return chunk;
}

void StateSaver::recall_windows(const Latents& all) {
  const Journal::Mark& mark = state_.header().finished;
  journal_.read({all.video.slice(1, 0, mark.frames), all.audio ? all.audio.slice(1, 0, mark.audio_length) : Tensor()},
                0);
  finished_frames_ = mark.frames;
}

bool StateSaver::restore_kv_cache(std::span<const Tensor> views) {
  const auto layout_of = [](const Machine& one) { return std::tie(one.ranks, one.guidance_ranks, one.sequence_ranks); };
  const bool fits = layout_of(state_.earlier_machine()) == layout_of(state_.header().machine);
  return ranks_.agree(fits ? 1 : 0) == 1 && SavedKvCache(views, ops_.backend(), ranks_).restore(state_.stored());
}

// The work that led here again has been counted before.
void StateSaver::arrive() {
  for (const auto& [name, count] : kCacheCounts) report_.cache.*count = std::llround(saved_->number(name));
  for (const auto& [name, sum] : kAttentionSums) attention_.*sum = saved_->number(name);
  ops_.take_sparse_tally();
  saved_.reset();
  state_.stored().clear();
  since_saving_ = Stopwatch();
}

}  // namespace mutoscope
