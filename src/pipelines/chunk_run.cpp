#include "pipelines/chunk_run.h"

#include "core/machine.h"
#include "core/text.h"
#include "formats/mosaic.h"
#include "pipelines/preview.h"

namespace mutoscope {
namespace {

// An output that grows by chunks, and can be published after any of them. Latents are stored channel by channel, so
// they wait on disk until their number is known.
class ChunkWriter {
 public:
  explicit ChunkWriter(const OutputDescription& output) : output_(output), shape_(output.latents.video.shape()) {
    if (output.path.empty()) return;
    waiting_.emplace(output.path, Shape{shape_[0] * shape_[1], 1, shape_[2] * shape_[3], 1});
    if (holds_tensors(output.path)) {
      tensors_.emplace(output.path);
      tensors_->write(header_for(shape_[1], output.video.frames));
    } else {
      // It must outlast a stop.
      video_.emplace(output.path, output.video, std::span<float>(), output.record, std::stop_token());
    }
  }

  int64_t sampled() const { return sampled_; }
  int64_t finished() const { return finished_; }
  int64_t frames() const { return frames_; }

  void add_latents(const Tensor& chunk) {
    for (int64_t channel = 0; waiting_ && channel < shape_[0]; ++channel) {
      for (int64_t frame = 0; frame < chunk.size(1); ++frame) {
        waiting_->place(chunk[channel][frame].reshape({1, shape_[2] * shape_[3], 1}),
                        channel * shape_[1] + sampled_ + frame, 0, 0);
      }
    }
    sampled_ += chunk.size(1);
  }

  // All of the frames of the latents so far.
  void finish_chunk(const std::vector<Tensor>& frames) {
    for (const Tensor& frame : frames) {
      if (tensors_) tensors_->write(frame);
      if (video_) video_->write(frame.floats());
    }
    frames_ += std::ssize(frames);
    finished_ = sampled_;
  }

  void publish() {
    if (video_) video_->publish();
    if (!tensors_) return;
    write_latents(*tensors_, finished_);
    tensors_->rewind();
    tensors_->write(header_for(finished_, frames_, std::ssize(header_for(shape_[1], output_.video.frames))));
    tensors_->publish();
  }

  void save_latents(const std::string& path) {
    // Their room may be needed.
    tensors_.reset();
    video_.reset();
    OutputFile file(path);
    file.write(header_for(sampled_, 0));
    write_latents(file, sampled_);
    file.publish();
  }

 private:
  std::string header_for(int64_t latent_frames, int64_t frames, int64_t least_bytes = 0) const {
    std::vector<TensorEntry> entries;
    if (frames > 0) entries.push_back({"video", {frames, output_.video.height, output_.video.width, 3}});
    entries.push_back({"latents", {1, shape_[0], latent_frames, shape_[2], shape_[3]}});
    return safetensors_header(entries, metadata_of(output_), least_bytes);
  }

  void write_latents(OutputFile& file, int64_t frames) {
    for (int64_t channel = 0; waiting_ && channel < shape_[0]; ++channel) {
      for (int64_t frame = 0; frame < frames; ++frame) file.write(waiting_->frame(channel * shape_[1] + frame));
    }
  }

  const OutputDescription& output_;
  Shape shape_;  // of all the latents
  std::optional<Mosaic> waiting_;
  std::optional<OutputFile> tensors_;
  std::optional<VideoWriter> video_;
  // Latent frames, and the last of the video's.
  int64_t sampled_ = 0;
  int64_t finished_ = 0;
  int64_t frames_ = 0;
};

}  // namespace

double run_chunks(const Job& job, const Decoding* decoding, Networks& networks, Hooks hooks,
                  const OutputDescription& output, const Observer& observer, const Options& options, World& world) {
  const Decoding::ChunkDecoder decode = decoding == nullptr ? nullptr : decoding->start_chunks(networks, hooks);
  ChunkWriter writer(output);
  double seconds = 0;
  // A chunk's frames wait for its last, so that a stop never leaves part of a chunk.
  hooks.emit = [&](const Tensor& latents) {
    const Stopwatch stopwatch;
    writer.add_latents(latents);
    const int64_t first = writer.frames();
    std::vector<Tensor> frames;
    if (decode) {
      decode(latents, [&](const Tensor& frame) {
        settle_frame(frame, first + std::ssize(frames));
        frames.push_back(frame);
      });
    }
    writer.finish_chunk(frames);
    for (int64_t i = 0; observer.on_frame && i < std::ssize(frames); ++i) {
      observer.on_frame({first + i, output.video.width, output.video.height, frames[i].floats()});
    }
    if (observer.on_preview && !frames.empty()) show_preview(frames.back(), writer.frames() - 1, observer);
    seconds += stopwatch.seconds();
  };
  const auto with_rescue = [&](const std::exception& failure) {
    if (output.path.empty() || writer.sampled() == 0) return std::string(failure.what());
    return concat(failure.what(), ". It got through ", writer.sampled(), " of ", output.latents.video.size(1),
                  " latent frames. ",
                  rescue_latents(output.path, options, [&](const std::string& path) { writer.save_latents(path); }));
  };

  std::optional<std::string> interruption;
  try {
    try {
      job.denoise(networks, hooks);
    } catch (const Cancelled& stop) {
      interruption = stop.what();
    }
    if (interruption && (output.path.empty() || !world.was_interrupted())) throw Cancelled(*interruption);
    const Stopwatch stopwatch;
    if (writer.finished() > 0) writer.publish();
    seconds += stopwatch.seconds();
  } catch (const Cancelled&) {
    throw;
  } catch (const std::exception& failure) {
    if (writer.sampled() == 0) throw;
    throw RunError(with_rescue(failure));
  }
  if (!interruption) return seconds;
  if (writer.finished() == 0) throw Cancelled(with_rescue(Cancelled(*interruption)));
  if (const std::string stale = VideoWriter::note_on_stale_frames(output.path, writer.frames());
      !stale.empty() && observer.on_note)
    observer.on_note(stale);
  throw Cancelled(concat(*interruption, ". The finished chunks are kept: ", output.path, " has the first ",
                         decode ? concat(writer.frames(), " of ", output.video.frames, " frames")
                                : concat(writer.finished(), " of ", output.latents.video.size(1), " latent frames")));
}

}  // namespace mutoscope
