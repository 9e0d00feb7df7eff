#include "output/chunk_run.h"

#include "core/text.h"
#include "output/clip_run.h"
#include "output/preview.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

// A ChunkWriter grows an output by chunks, and can publish it after any of them. Latents are stored channel by channel,
// so they wait in the journal until their number is known.
class ChunkWriter {
 public:
  // `audio` is the whole video's, if it has any.
  ChunkWriter(const OutputDescription& output, const Journal& journal, const Tensor& audio)
      : output_(output), shape_(output.latents.video.shape()), journal_(journal) {
    if (output.path.empty()) return;
    if (holds_tensors(output.path)) {
      tensors_.emplace(output.path);
      tensors_->write(header_for(shape_[1], output.video.frames));
      if (audio) tensors_->write(audio);
    } else {
      // The video writer must outlast a stop, so it gets no stop token.
      video_.emplace(output.path, output.video, audio, output.record, std::stop_token());
    }
  }

  int64_t finished() const { return finished_; }
  int64_t frames() const { return frames_; }

  void write(const Tensor& frame) {
    if (tensors_) tensors_->write(frame);
    if (video_) video_->write(frame.floats());
    ++frames_;
  }

  // All the frames that the latents so far decode to have been written.
  void finish_chunk(int64_t latent_frames) { finished_ += latent_frames; }

  void replace_record(const std::string& record) {
    output_.record = record;
    if (video_) video_->replace_comment(record);
  }

  // The result is the output's path.
  std::string publish(const std::optional<FreeNames>& names) {
    if (video_) return publish_as(*video_, output_.path, names);
    if (!tensors_) return "";
    journal_.copy_to(*tensors_, finished_);
    tensors_->rewind();
    tensors_->write(header_for(finished_, frames_, std::ssize(header_for(shape_[1], output_.video.frames))));
    return publish_as(*tensors_, output_.path, names);
  }

  // The disk space that the frames take may be needed for the latents.
  void discard_frames() {
    tensors_.reset();
    video_.reset();
  }

 private:
  std::string header_for(int64_t latent_frames, int64_t frames, int64_t least_bytes = 0) const {
    std::vector<TensorEntry> entries;
    const AudioFormat& audio = output_.video.audio;
    if (audio.channels > 0) entries.push_back({"audio", {audio.channels, audio.samples}});
    if (frames > 0) entries.push_back({"video", {frames, output_.video.height, output_.video.width, 3}});
    entries.push_back({"latents", {1, shape_[0], latent_frames, shape_[2], shape_[3]}});
    return safetensors_header(entries, metadata_of(output_), least_bytes);
  }

  OutputDescription output_;
  Shape shape_;  // This is the shape of the whole run's latents.
  const Journal& journal_;
  std::optional<OutputFile> tensors_;
  std::optional<VideoWriter> video_;
  int64_t finished_ = 0;  // This counts latent frames.
  int64_t frames_ = 0;
};

}  // namespace

ChunkResult run_chunks(const Job& job, const Decoding* decoding, Networks& networks, Hooks hooks,
                       const OutputDescription& output, const Observer& observer, const Rescue& rescue,
                       StateSaver& saver, World& world, const std::function<std::string()>& final_record) {
  const Decoding::ChunkDecoder decode = decoding == nullptr ? nullptr : decoding->start_chunks(networks, hooks);
  Journal& journal = saver.journal();
  ChunkWriter writer(output, journal,
                     decoding == nullptr ? Tensor() : sound_of(*decoding, networks, hooks, output, observer));
  const auto show = [&](const Tensor& frame, int64_t index) {
    if (observer.on_frame) observer.on_frame({index, output.video.width, output.video.height, frame.floats()});
  };
  if (decoding != nullptr) {
    decoding->play_lead_in([&](const Tensor& frame) {
      settle_frame(frame, writer.frames());
      writer.write(frame);
      show(frame, writer.frames() - 1);
    });
  }
  ChunkResult result;
  // No frame is written until its whole chunk is decoded, so that a stop never leaves part of a chunk.
  hooks.emit = [&](const Tensor& latents) {
    const Stopwatch stopwatch;
    const int64_t first = writer.frames();
    std::vector<Tensor> frames;
    if (decode) {
      decode(latents, [&](const Tensor& frame) {
        settle_frame(frame, first + std::ssize(frames));
        frames.push_back(frame);
      });
    }
    for (const Tensor& frame : frames) writer.write(frame);
    writer.finish_chunk(latents.size(1));
    for (int64_t index = first; const Tensor& frame : frames) show(frame, index++);
    if (observer.on_preview && !frames.empty()) show_preview(frames.back(), writer.frames() - 1, observer);
    result.seconds += stopwatch.seconds();
  };
  const auto with_rescue = [&](const Message& failure, bool has_time = true) {
    if (output.path.empty() || journal.frames() == 0) return failure;
    writer.discard_frames();
    return message(failure, ". It got through ", journal.frames(), " of ", output.latents.video.size(1),
                   " latent frames", has_time ? rescue.save_latents(journal) : rescue.keep(journal));
  };

  std::optional<std::string> interruption;
  try {
    try {
      saver.sample(job, networks, hooks);
      writer.replace_record(final_record());
    } catch (const Cancelled& stop) {
      interruption = stop.what();
    }
    // Once a rank is lost, the launcher is about to kill the others.
    if (interruption && (output.path.empty() || !world.was_interrupted()))
      throw Cancelled(with_rescue(*interruption, false));
    const Stopwatch stopwatch;
    if (writer.finished() > 0)
      result.path =
          writer.publish(interruption ? FreeNames{target_of(output.path), ".partial", output.path} : output.names);
    result.seconds += stopwatch.seconds();
  } catch (const Cancelled&) {
    throw;
  } catch (const std::exception& failure) {
    if (journal.frames() == 0) throw;
    throw RunError(with_rescue(message_of(failure)));
  }
  if (!interruption) return result;
  if (writer.finished() == 0) throw Cancelled(with_rescue(*interruption));
  throw Cancelled(concat(*interruption, ". The finished chunks are kept: ", result.path, " has the first ",
                         decode ? concat(writer.frames(), " of ", output.video.frames, " frames")
                                : concat(writer.finished(), " of ", output.latents.video.size(1), " latent frames")));
}

}  // namespace mutoscope
