#include "output/rescue.h"

#include <filesystem>

#include "core/text.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSavedMark = ".latents";
constexpr const char* kSaved = ". The latents are saved; finish with: ";
constexpr const char* kLost = ". The latents could not be saved either";

std::string try_to_save(const FreeNames& names, const std::function<void(OutputFile&)>& write) try {
  OutputFile file(names.first());
  write(file);
  return file.publish(names);
} catch (const RunError&) {
  return "";
}

}  // namespace

Latents Rescue::guard_sampling(const std::function<Latents()>& sample, const Request& settings,
                               Journal& journal) const {
  const auto with_windows = [&](const std::exception& failure) {
    const bool follows_clips = output_.past_frames || !settings.control_video.empty() || !settings.ref_videos.empty();
    return message(message_of(failure), ". It got through ", journal.frames(), " of ", output_.latents.video.size(1),
                   " latent frames", follows_clips ? Message() : local_advice(", which --extend can go on from"),
                   keep(journal));
  };
  try {
    return sample();
  } catch (const Cancelled& stop) {
    if (journal.frames() == 0) throw;
    throw Cancelled(with_windows(stop));
  } catch (const std::exception& failure) {
    if (journal.frames() == 0) throw;
    throw RunError(with_windows(failure));
  }
}

void Rescue::guard_output(const std::function<void()>& write, Journal& journal) const {
  // Decoding takes the most memory, so it is where the system is likeliest to kill a run.
  if (output_.video.frames > 0) journal.catch_up_if_there_is_room(output_.latents);
  const auto with_rescue = [&](const std::exception& failure) {
    return message(message_of(failure), output_.path.empty() ? Message() : save_latents(journal));
  };
  try {
    write();
  } catch (const Cancelled& failure) {
    throw Cancelled(with_rescue(failure));
  } catch (const std::exception& failure) {
    throw RunError(with_rescue(failure));
  }
}

Message Rescue::save_latents(Journal& journal) const {
  const auto& [video, audio, chunking] = output_.latents;
  const bool is_chunked = output_.latents.is_chunked();
  const int64_t frames = is_chunked ? journal.frames() : video.size(1);
  std::vector<TensorEntry> entries{{"latents", {1, video.size(0), frames, video.size(2), video.size(3)}}};
  if (audio) entries.push_back({kAudioLatents, audio.unsqueeze(0).shape()});
  const Writer write = [&](OutputFile& file) {
    file.write(safetensors_header(entries, metadata_of(output_)));
    is_chunked ? journal.copy_to(file, frames) : file.write(video);
    if (audio) file.write(audio);
  };
  std::string path = save_beside(write);
  if (path.empty()) path = journal.frames() == frames ? journal.keep() : save_elsewhere(write);
  if (!path.empty()) return local_advice(kSaved + decode_command(path, output_.footage_flags));
  if (journal.frames() == 0) return local_advice(kLost);
  return message(local_advice(concat(". There was room for only ", journal.frames(), " of ", frames, " latent frames")),
                 keep(journal));
}

Message Rescue::keep(Journal& journal) const {
  return local_advice(kSaved + decode_command(journal.keep(), output_.footage_flags));
}

void Rescue::note_unfinished_runs(const NoteSink& note, const std::string& decoded) const {
  // A server's clients can't reach these files, and the server clears them away.
  if (output_.path.empty() || stays_beside_output_) return;
  for (const std::string& path : Journal::left_beside(output_.path)) {
    if (std::error_code error; fs::equivalent(path, decoded, error)) continue;
    LatentSpace space;
    try {
      space = space_in(read_safetensors(File::open(path)).metadata);
    } catch (const Error&) {
      continue;  // The file only has a journal's name.
    }
    note(concat(path, " holds the latents of a run that did not finish. Resume that run, delete the file, or make its ",
                "video with: ",
                decode_command(path, "", space.has_family_of(output_.space) && space.has_vae_of(output_.space))));
  }
}

std::string Rescue::save_beside(const Writer& write) const {
  return try_to_save(tensor_names_beside(output_.path, kSavedMark), write);
}

std::string Rescue::save_elsewhere(const Writer& write) const {
  if (stays_beside_output_) return "";
  const Writer write_privately = [&write](OutputFile& file) {
    file.set_permissions(0600);
    write(file);
  };
  const fs::path name = fs::path(tensor_names_beside(output_.path, kSavedMark).path).filename();
  std::error_code error;
  for (const fs::path& folder : {fs::temp_directory_path(error), fs::path(cache_folder())}) {
    if (folder.empty()) continue;
    fs::create_directories(folder, error);
    if (std::string path = try_to_save({folder / name, kSavedMark}, write_privately); !path.empty()) return path;
  }
  return "";
}

std::string Rescue::decode_command(const std::string& path, const std::string& flags, bool is_this_models) const {
  std::string model = shell_word(options_.model);
  for (const auto& [flag, part] : {std::pair("--diffusion-model", options_.diffusion_model),
                                   {"--config", options_.config},
                                   {"--vae", options_.vae},
                                   {"--audio-vae", options_.audio_vae}}) {
    if (!part.empty()) model += concat(" ", flag, " ", shell_word(part));
  }
  return concat("mutoscope decode -m ", is_this_models ? model : "MODEL", " ", shell_word(path), flags, " -o VIDEO");
}

}  // namespace mutoscope
