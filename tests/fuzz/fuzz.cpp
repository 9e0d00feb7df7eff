// Damages one input file at a time and runs whatever reads it. A refusal is fine. Any other exception fails, and so
// does whatever the sanitizers report.
//
//     mutoscope-fuzz ROUNDS SEED [ENDING OF THE FILES TO DAMAGE]
#include <unistd.h>
#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "adapters/layer_limit.h"
#include "adapters/tools.h"
#include "backends/select.h"
#include "backends/timing/rates.h"
#include "batch/finished_takes.h"
#include "batch/lettering.h"
#include "batch/sweep_text.h"
#include "core/nearest.h"
#include "core/size_unit.h"
#include "core/text.h"
#include "families/magi/caption.h"
#include "families/registry.h"
#include "formats/checksum.h"
#include "formats/decoding.h"
#include "formats/exif.h"
#include "formats/file.h"
#include "formats/heif.h"
#include "formats/npz.h"
#include "model_files/component.h"
#include "model_files/describe.h"
#include "model_files/lora_target.h"
#include "mutator.h"
#include "mutoscope/pipeline.h"
#include "mutoscope/presets.h"
#include "mutoscope/resume.h"
#include "rewriter/rewriter.h"
#include "settings/loras.h"
#include "text/chat.h"
#include "text/prompt.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

struct Target {
  fs::path file;
  std::function<void()> read;
};

// A damaged state rarely gets past its checksum, so one target mends that, and resumes from what is left.
void add_states(const fs::path& scratch, std::vector<Target>& targets) {
  const Options tiny{.model = TESTS_FOLDER "/cases/wan/t2v", .backend = "reference"};
  Request job{.prompt = "a fox", .width = 16, .height = 16, .frames = 9, .steps = 3, .cfg_scale = 1};
  std::tie(job.window_frames, job.window_overlap, job.cache_mode) = std::tuple(5, 1, "flowcache");
  job.decode = false;
  job.output = scratch / "stopped/clip.safetensors";
  fs::create_directory(scratch / "stopped");
  std::stop_source stop;
  try {
    const auto stop_late = [&](const Progress& at) {
      if (at.stage == "denoise" && at.done >= 5) stop.request_stop();
    };
    Pipeline(tiny).generate(job, {.on_progress = stop_late, .stop = stop.get_token()});
  } catch (const Cancelled&) {
    job.output = scratch / "resumed/clip.safetensors";
    job.resume = true;
  }
  const auto resume = [=](bool mends) {
    fs::remove_all(scratch / "resumed");
    fs::copy(scratch / "stopped", scratch / "resumed");
    const std::string state = job.output + ".state";
    if (const size_t size = fs::file_size(state); mends && size > sizeof(uint32_t)) {
      const uint32_t sum = checksum_of(File::open(state), size - sizeof sum, {});
      std::fstream file(state, std::ios::in | std::ios::out | std::ios::binary);
      file.seekp(-4, std::ios::end).write(reinterpret_cast<const char*>(&sum), sizeof sum);
    }
    stopped_job(state);
    Pipeline(tiny).generate(job);
  };
  for (const bool mends : {false, true})
    targets.push_back({scratch / "stopped/clip.safetensors.state", [=] { resume(mends); }});
  targets.push_back({scratch / "stopped/clip.unfinished.safetensors", [=] { resume(false); }});
}

void decode_all(const fs::path& path) {
  for (const auto& [name, tensor] : open_checkpoint(File::open(path)).tensors) convert(tensor.values(), DType::f32);
}

constexpr std::array kAdapterCases{"dialect_comfy_reshape_weight",
                                   "dialect_comfy_set_weight",
                                   "dialect_diffusers_alpha_in_header",
                                   "dialect_lightx2v_whole_deltas",
                                   "dialect_xlabs",
                                   "dora_input_axis",
                                   "locon_with_mid",
                                   "loha",
                                   "lokr_decomposed",
                                   "peft_dora",
                                   "peft_embedding",
                                   "peft_fan_in_fan_out",
                                   "peft_rank_and_alpha_patterns",
                                   "qkv_split_adapter_on_fused_base"};

void use_adapter(const std::string& path, const std::string& model, const std::string& output) {
  Ops ops = create_ops("reference", "f32", 1);
  const std::vector<WeightedAdapter> twice(2, {read_adapter(path), 0.5});
  const BaseModel base = BaseModel::open(model);
  const ToolOptions options{.known_names = tensor_names_of(all_families()), .output = output, .allow_unmatched = true};
  bake(ops, base, twice, options);
  merge(ops, twice, base, 2, DType::f32, options);
  convert_adapter(ops, twice[0].adapter, base, "kohya", options);
  merge(ops, twice, std::nullopt, kAnyRank, DType::bf16, options);
  LoraTarget::of(twice[0].adapter, all_families()).text();
  limited(twice[0].adapter, {{0}, {"attn", "q"}}, options.known_names, nullptr);
}

// Each is quick to read and has many bytes that matter, so it is listed several times.
void add_archives(const fs::path& scratch, std::vector<Target>& targets) {
  const auto add = [&](const char* source, const char* name, void (*read)(const File&)) {
    const fs::path path = scratch / name;
    fs::copy(fs::path(TESTS_FOLDER "/data/files") / source, path);
    targets.insert(targets.end(), 4, {path, [=] {
                                        // The sanitizers see past the end of a copy, but not of a mapping.
                                        read(File::open(path).copy());
                                      }});
  };
  const auto read_tensors = [](const File& file) {
    for (const auto& [name, stored] : open_checkpoint(file).tensors) all_finite(stored.view());
  };
  const auto read_arrays = [](const File& file) {
    for (const char* name : {"f2", "f4", "f8", "fortran", "scalar"}) read_npz(file, name);
  };
  for (const char* name : {"varied.pt", "training.pt", "protocol4.pt"}) add(name, name, read_tensors);
  for (const char* name : {"stored.npz", "deflated.npz"}) add(name, name, read_arrays);
  add("varied.safetensors", "varied.safetensors.zst", read_tensors);
}

// Each file holds one word of a command line.
void add_typed_words(const fs::path& scratch, std::vector<Target>& targets) {
  const auto add = [&](const char* name, const char* text, const std::function<void(const std::string&)>& read) {
    const fs::path path = scratch / name;
    std::ofstream(path) << text;
    targets.push_back({path, [=] { read(std::string(File::open(path).contents())); }});
  };
  const std::string grow = TESTS_FOLDER "/../models/loras/grow.safetensors";
  add("limits.word", "0.8/1:blocks=0-1,2:layers=attn,ffn.0,q", [grow](const std::string& text) {
    std::string prompt = concat("<lora:", grow, ":", text, ">");
    const Lora lora = parse_lora(concat(grow, ":", text));
    take_lora_tags(prompt, "/");
    limited(read_adapter(grow, {.headers_only = true}), {lora.blocks, lora.layers}, tensor_names_of(all_families()),
            nullptr);
  });
  add("unit.word", "GiB", [](const std::string& text) {
    const SizeUnit unit = SizeUnit::named(text).value_or(SizeUnit());
    nearest(unit.shown(unit.bytes(1e30)) + text, {text, unit.typed(unit.rounded_up(12345))});
  });
}

// Only the metadata is ours to read. The pixels are ffmpeg's and libheif's.
void add_images(const fs::path& scratch, std::vector<Target>& targets) {
  for (const char* name : {"turned_6.jpg", "turned_6.png", "turned_6.webp", "grid.heic"}) {
    const fs::path path = scratch / name;
    fs::copy(fs::path(TESTS_FOLDER "/data/images") / name, path);
    targets.insert(targets.end(), 2, {path, [path] {
                                        const File file = File::open(path).copy();
                                        is_still(file);
                                        is_heif(file.contents());
                                        exif_orientation(file.contents());
                                      }});
  }
}

// The cache of rates is written by timing one small matmul.
void add_rates(const fs::path& scratch, std::vector<Target>& targets) {
  const auto estimate = [folder = scratch / "rates"] {
    const std::unique_ptr<Backend> backend = create_backend("reference", 1, 0);
    Workload work;
    work.add(Task::of(Task::Kind::matmul, {4, 4, 4}, {}));
    Rates rates(*backend);
    rates.measure(work, folder);
    rates.seconds(work);
  };
  estimate();
  targets.push_back({scratch / "rates/rates-v1.json", estimate});
}

// Each line is read as a sweep, and as a prompt.
void add_batches(const fs::path& scratch, std::vector<Target>& targets) {
  const fs::path sweeps = scratch / "sweeps.txt";
  std::ofstream(sweeps) << "sigmas=[1,0.5],'1,0.7'\nlora:ink=0,1/0.5\nkeyframe=[0:a.png:0.5,8:b.png]\ncausal=on,off\n"
                           "prompt=\"café, <lora:|high_noise|ink:1>\",<lora:ink>\nhigh-noise-lora=a/b.pt:2,none\n";
  targets.push_back({sweeps, [sweeps] {
                       Batch batch;
                       for (const std::string& line : prompts_in(File::open(sweeps).copy().contents()))
                         batch.sweeps.push_back(parse_sweep(line));
                       for (const Take& take : takes_of({}, batch)) wrapped(drawable(take.label), 31, 4);
                     }});
  const std::string output = scratch / "take.mp4";
  FinishedTakes(output).add("key", {.settings = {.fps = 16, .output = output}, .frames = 5, .width = 8, .height = 8});
  targets.push_back({output + ".batch", [output] { FinishedTakes(output).find("key", {}); }});
}

std::vector<Target> targets_in(const fs::path& scratch, Mutator& mutator) {
  std::vector<Target> targets;
  const auto add_folder = [&](const std::string& source, const std::function<void(const fs::path&)>& read) {
    const fs::path folder = scratch / fs::path(source).filename();
    fs::copy(fs::path(TESTS_FOLDER) / source, folder, fs::copy_options::recursive);
    std::vector<fs::path> files(fs::recursive_directory_iterator(folder), {});
    std::ranges::sort(files);
    for (const fs::path& file : files) {
      if (fs::is_regular_file(file)) targets.push_back({file, [=] { read(folder); }});
    }
  };
  const Request small{.prompt = "a fox", .width = 16, .height = 16, .frames = 1, .steps = 2};
  for (const char* model : {"cases/wan/t2v_odd_heads", "cases/wan/ti2v"}) {
    add_folder(model, [&mutator, small](const fs::path& folder) {
      Pipeline pipeline({.model = folder, .backend = "reference", .max_memory = 200'000'000});
      // Planning reads every header and runs every shape. Computing too is slow under the sanitizers.
      mutator.below(16) == 0 ? pipeline.generate(small) : pipeline.plan(small);
    });
  }
  // The same for LTX, in two stages. Its connectors alone take seconds under the sanitizers, so it is only planned.
  const auto plan_ltx = [scratch](const fs::path&) {
    Pipeline({.model = scratch / "other", .backend = "reference", .max_memory = 200'000'000})
        .plan({.prompt = "a fox", .width = 64, .height = 64, .frames = 9, .upsampler = scratch / "upsampler"});
  };
  add_folder("cases/ltx2_options/other", plan_ltx);
  add_folder("cases/ltx2_options/upsampler", plan_ltx);
  // The diffusion decoder has diffusers' config beside it, and upstream's as --config.
  add_folder("cases/ltx2_diffusion_decoder", [&mutator](const fs::path& folder) {
    Pipeline({.model = TESTS_FOLDER "/cases/ltx2/distilled",
              .backend = "reference",
              .max_memory = 200'000'000,
              .config = mutator.below(2) == 0 ? folder / "upstream.json" : "",
              .vae = folder / "diffusion_decoder"})
        .plan({.prompt = "a fox", .width = 32, .height = 32, .frames = 1});
  });
  // LTX-2.5 has no length, so that its duration head is planned too.
  add_folder("cases/ltx25/small", [](const fs::path& folder) {
    Pipeline({.model = folder, .backend = "reference", .max_memory = 200'000'000})
        .plan({.prompt = "a fox", .width = 32, .height = 32, .decode = false});
  });
  add_folder("cases/magi/distill", [&mutator](const fs::path& folder) {
    Pipeline pipeline({.model = folder,
                       .backend = "reference",
                       .max_memory = 200'000'000,
                       .t5xxl = TESTS_FOLDER "/cases/wan/t2v/text_encoder",
                       .tokenizer = TESTS_FOLDER "/cases/wan/t2v/tokenizer"});
    const Request two_chunks{.prompt = "a fox", .width = 16, .height = 16, .frames = 8, .steps = 4, .chunk_frames = 1};
    mutator.below(16) == 0 ? pipeline.generate(two_chunks) : pipeline.plan(two_chunks);
  });
  // MiniMax-H3 is planned from its folder, and with a pruned transformer whose QKV order is read from its values.
  const Request short_clip{.prompt = "a <d>fox</d>", .width = 32, .height = 32, .frames = 22, .steps = 2};
  add_folder("cases/h3/model", [short_clip](const fs::path& folder) {
    Pipeline({.model = folder, .backend = "reference", .max_memory = 200'000'000}).plan(short_clip);
  });
  const fs::path pruned = scratch / "pruned.safetensors";
  fs::copy(TESTS_FOLDER "/cases/h3/pruned.safetensors", pruned);
  targets.push_back({pruned, [=] {
                       Pipeline(
                           {.model = TESTS_FOLDER "/cases/h3/model", .backend = "reference", .diffusion_model = pruned})
                           .plan(short_clip);
                     }});
  // Files with no config, whose sizes are read from their shapes.
  for (const char* part : {"wan/ti2v/transformer", "wan/ti2v/vae", "wan/ti2v/text_encoder", "ltx2/dev/transformer",
                           "ltx2/dev/connectors", "ltx2/dev/vae", "ltx2/dev/audio_vae", "ltx2/dev/vocoder",
                           "ltx2/dev/text_encoder", "ltx25/small/text_encoder", "ltx25/small/duration_head",
                           "h3/model/transformer", "h3/model/vae", "h3/model/audio_vae", "h3/model/text_encoder"}) {
    const fs::path source = fs::path(TESTS_FOLDER "/cases") / part;
    const fs::path path = scratch / concat(targets.size(), ".loose.safetensors");
    fs::copy(open_checkpoint(Folder(source)).files.begin()->first, path);
    const auto own =
        parts::ConfigSource::read(File::open(source / "config.json"), parts::ConfigSource::Trust::if_it_fits);
    targets.push_back({path, [=] {
                         describe_model(path, all_families());
                         for (const parts::Component& component :
                              parts::Contents::read(path, all_families()).components) {
                           if (component.format->measure != nullptr) component.config(own, std::nullopt);
                         }
                       }});
  }
  const fs::path causal = scratch / "causal";
  fs::create_directory(causal);
  for (const char* name : {"model.pt", "config.json"}) {
    fs::copy(fs::path(TESTS_FOLDER "/cases/causal_wan") / name, causal);
    targets.push_back(
        {causal / name, [causal] {
           Pipeline({.model = TESTS_FOLDER "/cases/wan/t2v",
                     .backend = "reference",
                     .diffusion_model = causal / "model.pt",
                     .config = causal / "config.json"})
               .plan({.prompt = "a fox", .width = 16, .height = 16, .frames = 21, .causal = true, .kv_window = 4});
         }});
  }
  add_folder("cases/qwen3_moe/moe", [](const fs::path& folder) {
    const Options options{.backend = "reference", .max_memory = 200'000'000};
    rewrite_prompt(options, *context_for_rewriter(options, {}),
                   {.prompt = "a cat", .rewriter = folder, .max_tokens = 2}, {.raw = true}, {});
    ChatTemplate(Folder(folder)).render("", "");
  });
  fs::copy(TESTS_FOLDER "/data/files/types.gguf", scratch);
  targets.insert(targets.end(), 8, {scratch / "types.gguf", [path = scratch / "types.gguf"] { decode_all(path); }});
  for (const char* name : {"mixed.safetensors", "gemma_fp4_mixed.safetensors"}) {
    fs::copy(fs::path(TESTS_FOLDER "/cases/comfy") / name, scratch);
    targets.insert(targets.end(), 3, {scratch / name, [path = scratch / name] { decode_all(path); }});
  }
  for (const char* tokenizer : {"data/tokenizers/compiled", "data/tokenizers/fallback", "data/tokenizers/words",
                                "data/tokenizers/pairs", "data/tokenizers/spiece", "data/tokenizers/gemma"}) {
    add_folder(tokenizer, [&mutator](const fs::path& folder) {
      const Tokenizer reader{Folder(folder)};
      for (int i = 0; i < 10; ++i) {
        if (const std::string text = mutator.text(); unicode::is_valid(text))
          reader.encode(text + clean_prompt(text) + clean_caption(text), 8);
      }
    });
    targets.insert(targets.end(), 2, Target(targets.back()));  // they have the most code to reach
  }

  // Each LoRA of the cases, on the checkpoint that its case bakes it into.
  fs::copy(TESTS_FOLDER "/cases/lora/files", scratch / "files", fs::copy_options::recursive);
  for (const char* name : kAdapterCases) {
    const Json step = Json::parse(File::open(concat(TESTS_FOLDER "/cases/lora/", name, ".case.json")))["steps"].at(0);
    const std::string model = TESTS_FOLDER "/cases/lora/" + step.at(3).string();
    const fs::path adapter = scratch / step.at(5).string().substr(0, step.at(5).string().find(':'));
    const auto use = [=] { use_adapter(adapter, model, scratch / "out.safetensors"); };
    if (!fs::is_directory(adapter)) {
      targets.push_back({adapter, use});
      continue;
    }
    for (const char* file : {"adapter_model.safetensors", "adapter_config.json"})
      targets.push_back({adapter / file, use});
  }

  add_archives(scratch, targets);
  add_images(scratch, targets);
  add_typed_words(scratch, targets);
  add_batches(scratch, targets);
  add_rates(scratch, targets);
  add_states(scratch, targets);
  for (const char* name : {"ltx2.3-t2v.json", "wan2.2-i2v-turbo.json", "h3-ref.json"}) {
    fs::copy(fs::path(TESTS_FOLDER "/../presets") / name, scratch / name);
    targets.push_back({scratch / name, [path = scratch / name] { setup_of(find_preset(path), {}); }});
  }

  const Options tiny{.model = TESTS_FOLDER "/cases/wan/t2v", .backend = "reference"};
  Request save = small;
  save.output = scratch / "latents.safetensors";
  const fs::path journal = scratch / "journal.safetensors";
  const auto copy_journal = [&](const Frame&) { fs::copy(scratch / "latents.unfinished.safetensors", journal); };
  Pipeline(tiny).generate(save, {.on_frame = copy_journal});
  for (const fs::path& path : {fs::path(save.output), journal})
    targets.push_back({path, [=] { Pipeline(tiny).decode(path, {}); }});

  // These latents were joined with an image and a sound, so their file's frames and samples are read too.
  Request joined = small;
  joined.extend = TESTS_FOLDER "/cases/wan_images/first.png";
  joined.audio = TESTS_FOLDER "/cases/h3/voice.wav";
  joined.output = scratch / "joined.safetensors";
  Pipeline(tiny).generate(joined);
  Request longer = small;
  longer.extend = joined.output;
  targets.push_back({joined.output, [=] { Pipeline(tiny).generate(longer); }});
  return targets;
}

int fuzz(int rounds, uint32_t seed, const std::string& only) {
  const fs::path scratch = fs::temp_directory_path() / ("mutoscope-fuzz-" + std::to_string(getpid()));
  fs::create_directories(scratch);
  std::cout << "If this stops early, the damaged file is left in " << scratch << '\n' << std::flush;
  setenv("XDG_CACHE_HOME", (scratch / "cache").c_str(), 1);
  Mutator mutator(seed);
  std::vector<Target> targets = targets_in(scratch, mutator);
  std::erase_if(targets, [&](const Target& target) { return !target.file.native().ends_with(only); });
  if (targets.empty()) throw std::invalid_argument("no file ends in " + only);
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    const Target& target = targets[mutator.below(targets.size())];
    const std::string original(File::open(target.file).contents());
    std::ofstream(target.file, std::ios::binary) << mutator.damaged(target.file, original);
    try {
      target.read();
    } catch (const Error&) {
      ++refused;
    } catch (const std::exception& error) {
      std::cout << "round " << round << ", " << target.file << ": " << error.what() << '\n';
      return 1;
    }
    std::ofstream(target.file, std::ios::binary) << original;
  }
  fs::remove_all(scratch);
  std::cout << "Of " << rounds << " damaged files, " << refused << " were refused and the rest were read.\n";
  return 0;
}

}  // namespace
}  // namespace mutoscope

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) throw std::invalid_argument("usage: mutoscope-fuzz ROUNDS SEED [ENDING]");
  return mutoscope::fuzz(std::stoi(argv[1]), std::stoul(argv[2]), argc == 4 ? argv[3] : "");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
