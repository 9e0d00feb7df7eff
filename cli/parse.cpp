#include <CLI/CLI.hpp>

#include "commands.h"
#include "core/text.h"
#include "engine/checks.h"
#include "values.h"

namespace mutoscope::cli {
namespace {

// Adds one command's flags, under headings.
class Flags {
 public:
  explicit Flags(CLI::App& command) : command_(command) {
    // A script may repeat a flag to override it.
    command.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  void heading(const char* title) { command_.option_defaults()->group(title); }

  using Reader = std::function<void(const std::string& flag, const std::string& text)>;

  CLI::Option* add(const std::string& names, const char* value, const char* help, const Reader& read) {
    const std::string flag = names.substr(names.rfind(',') + 1);
    return command_.add_option_function<std::string>(
                       names, [=](const std::string& text) { read(flag, text); }, help)
        ->type_name(value);
  }

  template <typename Target>
  CLI::Option* text(const std::string& names, const char* value, Target& target, const char* help) {
    return add(names, value, help, [&target](const std::string&, const std::string& text) { target = text; });
  }

  CLI::Option* path(const std::string& names, std::string& target, const char* help) {
    return add(names, "FILE", help, [&target](const std::string& flag, const std::string& text) {
      if (text.empty()) throw InputError(flag + " is empty. Give it a file's name");
      target = text;
    });
  }

  template <typename Number>
  CLI::Option* number(const std::string& names, std::optional<Number>& target, const char* help) {
    return add(names, std::is_integral_v<Number> ? "N" : "X", help,
               [&target](const std::string& flag, const std::string& text) { target = number_in<Number>(flag, text); });
  }

  void flag(const std::string& names, bool& target, const char* help, bool value = true) {
    command_.add_flag_callback(names, [&target, value] { target = value; }, help);
  }

  // Each use adds an adapter, in the order typed.
  CLI::Option* lora(const std::string& name, std::vector<LoraArgument>& loras, Experts experts, const char* help) {
    const auto read = [&loras, experts](const std::string&, const std::string& text) {
      loras.push_back(parse_lora(text, experts));
    };
    return add(name, "FILE[:S]", help, read)->trigger_on_parse();
  }

  CLI::Option* files(std::vector<std::string>& target, const char* help) {
    return command_.add_option("files", target, help)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->type_name("FILE");
  }

  // Flags in stable-diffusion.cpp's documented commands that change nothing here.
  void ignored(const std::string& names) { command_.add_flag(names)->group(""); }

 private:
  CLI::App& command_;
};

void add_device_flags(Flags& flags, Arguments& arguments) {
  Options& options = arguments.options;
  flags.text("--backend", "NAME", options.backend, "auto, cpu, cuda or reference");
  flags.add("-t,--threads", "N", "the default is one for each core",
            [&](const std::string& flag, const std::string& text) {
              const int threads = number_in<int>(flag, text);
              options.threads = threads == -1 ? 0 : threads;
            });
  flags.flag("-v,--verbose", arguments.verbose, "say more");
}

void add_type_flag(Flags& flags, Arguments& arguments) {
  flags.text("--type", "TYPE", arguments.options.type,
             "f32, bf16, int8 or fp8 products; the default is the faster of the first two");
}

void add_type_and_json_flags(Flags& flags, Arguments& arguments) {
  add_type_flag(flags, arguments);
  flags.flag("--json", arguments.json, "print the results as one JSON object");
}

void add_model_flag(Flags& flags, Options& options) {
  flags.text("-m,--model", "MODEL", options.model,
             "a folder, owner/name on Hugging Face, demo (the default) or demo-causal");
}

void add_record_flag(Flags& flags, Request& request) {
  flags.flag("--no-record", request.no_record, "leave the prompt and the settings out of the video's metadata");
}

void add_model_and_output_flags(Flags& flags, Arguments& arguments) {
  add_model_flag(flags, arguments.options);
  flags.path("-o,--output", arguments.request.output,
             ".mp4, .webm, .gif, frame_%04d.png or .safetensors; by default output.mp4, or the next free name");
  add_record_flag(flags, arguments.request);
  flags.number("--fps", arguments.request.fps, "frames per second");
}

void add_part_flags(Flags& flags, Options& options) {
  flags.heading("Parts, in place of the model's own or with no -m");
  flags.path("--diffusion-model", options.diffusion_model, "the transformer, or the low-noise expert");
  flags.path("--high-noise-diffusion-model", options.high_noise_diffusion_model, "Wan 2.2's other expert");
  flags.path("--vae", options.vae, "the video VAE");
  flags.path("--t5xxl", options.t5xxl, "the text encoder of Wan or MAGI-1");
  flags.path("--clip_vision", options.clip_vision, "Wan 2.1's image encoder");
  flags.path("--llm", options.llm, "LTX's text encoder, Gemma 3");
  flags.path("--embeddings-connectors", options.embeddings_connectors, "LTX's text projection and connectors");
  flags.path("--audio-vae", options.audio_vae, "LTX's audio VAE and vocoder");
  flags.path("--special-tokens", options.special_tokens, "MAGI-1's special_tokens.npz, for quality and duration");
  flags.path("--tokenizer", options.tokenizer, "its folder or file, if the text encoder has none in it");
  flags.path("--config", options.config, "sizes that shapes don't tell, in diffusers' form or the makers'");
}

void add_memory_flag(Flags& flags, Options& options) {
  flags.add("--max-memory", "SIZE", "the most to hold, such as 12G; the default is what is free",
            [&](const std::string& flag, const std::string& text) { options.max_memory = bytes_in(flag, text); });
}

void add_teams_flag(Flags& flags, Launch& launch) {
  flags.add("--guidance-ranks", "N", "under mpirun, split the ranks into N teams that share out the guidance passes",
            [&](const std::string& flag, const std::string& text) { launch.teams = number_in<int64_t>(flag, text); });
}

void add_running_flags(Flags& flags, Arguments& arguments) {
  flags.heading("Running");
  add_device_flags(flags, arguments);
  add_type_and_json_flags(flags, arguments);
  add_memory_flag(flags, arguments.options);
  flags.flag("--profile", arguments.profile, "print each operation's time and share of the peak");
  for (const char* name : {"--diffusion-fa", "--offload-to-cpu", "--vae-tiling"}) flags.ignored(name);
}

void add_seed_flag(Flags& flags, Request& request) {
  flags.add("-s,--seed", "N", "42 by default; a negative one is drawn at random",
            [&](const std::string& flag, const std::string& text) { request.seed = seed_in(flag, text); });
}

void add_prompt_flags(Flags& flags, Arguments& arguments) {
  CLI::Option* prompt =
      flags.add("-p,--prompt", "TEXT", "what to show", [&](const std::string&, const std::string& text) {
        arguments.request.prompt = text;
        arguments.has_prompt = true;
      });
  flags.path("--prompt-file", arguments.prompt_file, "or read it from a UTF-8 file")->excludes(prompt);
}

void add_dry_run_flags(Flags& flags, Arguments& arguments) {
  flags.flag("--dry-run", arguments.dry_run, "check the model and print the plan, from the headers alone");
  flags.number("--ranks", arguments.launch.planned_ranks, "plan for this many ranks");
}

std::vector<CLI::Option*> add_token_flags(Flags& flags, RewriteRequest& request) {
  const auto read_most = [&](const std::string& flag, const std::string& text) {
    request.max_tokens = number_in<int64_t>(flag, text);
  };
  return {flags.add("--max-tokens", "N", "the most to write; 512 by default", read_most),
          flags.number("--temperature", request.temperature, "0 always takes the likeliest token"),
          flags.number("--top-k", request.top_k, "draw among this many; 0 for all"),
          flags.number("--top-p", request.top_p, "and of those, the fewest whose chances add up to this")};
}

void add_rewrite_flags(Flags flags, Arguments& arguments) {
  flags.path("-m,--model", arguments.options.model, "a Qwen3 or Qwen3-MoE folder, or owner/name")
      ->type_name("MODEL")
      ->required();
  add_prompt_flags(flags, arguments);
  flags.flag("--raw", arguments.rewrite.raw, "continue the text as typed, with no instructions and no chat template");
  flags.path("-o,--output", arguments.request.output, "a .safetensors file for the new tokens and their logits");
  flags.heading("Sampling (the defaults are the model's own)");
  add_token_flags(flags, arguments.rewrite);
  add_seed_flag(flags, arguments.request);
  add_running_flags(flags, arguments);
  add_dry_run_flags(flags, arguments);
}

void add_sampling_flags(Flags& flags, Request& request) {
  flags.heading("Sampling (the defaults are the model's own)");
  flags.number("--steps", request.steps, "counts both experts' steps, unless --high-noise-steps is given");
  flags.number("--cfg-scale", request.cfg_scale, "guidance, of both experts if there are two; 1 for none");
  flags.number("--flow-shift", request.flow_shift, "higher spends more steps at high noise");
  flags.text("--sampling-method", "NAME", request.sampling_method, "unipc or euler");
  flags.add("--sigmas", "LIST", "noise levels to use as they are, such as 1,0.75,0.4,0",
            [&](const std::string& flag, const std::string& text) { request.sigmas = numbers_in(flag, text); });
  add_seed_flag(flags, request);
  flags.heading("Two experts (Wan 2.2 A14B)");
  flags.add("--high-noise-steps", "N", "change over after this many steps",
            [&](const std::string& flag, const std::string& text) {
              if (const auto steps = number_in<int64_t>(flag, text); steps != -1) request.high_noise_steps = steps;
            });
  flags.number("--moe-boundary", request.moe_boundary, "or at this noise level, from 0 to 1");
  flags.number("--high-noise-cfg-scale", request.high_noise_cfg_scale,
               "the high-noise expert's guidance, if it differs");
  // stable-diffusion.cpp's commands repeat the method.
  flags
      .add("--high-noise-sampling-method", "NAME", "",
           [&](const std::string& flag, const std::string& text) {
             if (text != request.sampling_method)
               throw InputError(concat(flag, " must equal --sampling-method, since one solver runs both experts"));
           })
      ->group("");
}

void add_ltx_flags(Flags& flags, Arguments& arguments) {
  Request& request = arguments.request;
  flags.heading("LTX");
  flags.number("--audio-cfg-scale", request.audio_cfg_scale, "guidance for the sound");
  flags.number("--stg-scale", request.stg_scale, "spatio-temporal guidance; 0 for none");
  flags.add(
      "--stg-blocks", "LIST", "the blocks that it perturbs, from 0",
      [&](const std::string& flag, const std::string& text) { request.stg_blocks = numbers_in<int64_t>(flag, text); });
  flags.number("--modality-scale", request.modality_scale, "ties sound and picture together; 1 for none");
  flags.number("--guidance-rescale", request.guidance_rescale, "from 0 to 1; undoes guidance's excess contrast");
  flags.number("--image-crf", request.image_crf, "how hard -i and --end-img are compressed first; 0 for not at all");
  flags.path("--upsampler", request.upsampler, "sample at half of -W and -H, double the latents, and refine them");
  flags
      .add("--stage-two-lora", "FILE[:S]", "for the refining only: the distilled LoRA",
           [&](const std::string&, const std::string& text) {
             arguments.loras.emplace_back(parse_lora(text)).stages = Stages::second;
           })
      ->trigger_on_parse();
  flags.add(
      "--stage-two-sigmas", "LIST", "the refining's noise levels",
      [&](const std::string& flag, const std::string& text) { request.stage_two_sigmas = numbers_in(flag, text); });
}

void add_chunk_flags(Flags& flags, Arguments& arguments) {
  Request& request = arguments.request;
  flags.heading("Long video (MAGI-1 and causal Wan)");
  flags.flag("--causal", request.causal, "drive a Self-Forcing or LongLive Wan chunk by chunk");
  flags.number("--chunk-frames", request.chunk_frames, "latent frames in a chunk");
  flags.number("--kv-window", request.kv_window, "latent frames that a causal chunk sees, with its own");
  flags.number("--kv-sink", request.kv_sink, "how many of those stay at the video's start");
  flags.text("--kv-positions", "KIND", request.kv_positions, "absolute, or window to number frames within it");
  flags
      .add("--prompt-at", "FRAME:TEXT", "repeatable; the prompt from that frame on",
           [&](const std::string& flag, const std::string& text) {
             const auto [frame, prompt] = frame_and_rest_in(flag, text, "the fox lies down");
             request.prompt_changes.push_back({frame, prompt});
           })
      ->trigger_on_parse();
  flags
      .add("--lora-at", "FRAME:FILE[:S]", "repeatable; an adapter's strength from that frame on",
           [&](const std::string& flag, const std::string& text) {
             const auto [frame, lora] = frame_and_rest_in(flag, text, "ink.safetensors:0.8");
             arguments.loras.emplace_back(parse_lora(lora)).from_frame = frame;
           })
      ->trigger_on_parse();
  flags.path("--prefix-video", request.prefix_video, "a video for MAGI-1 to continue");
  flags.heading("FlowCache");
  flags.text("--cache-mode", "MODE", request.cache_mode, "none, or flowcache to skip steps that change little");
  flags.number("--cache-threshold", request.cache_threshold, "higher skips more; 0 skips none");
  flags.number("--cache-warmup", request.cache_warmup, "first steps that are never skipped");
  flags.number("--kv-budget", request.kv_budget, "chunks of keys and values that MAGI-1 compresses its past into");
  flags.text("--kv-queries", "WHICH", request.kv_queries, "that score them: frame, all or a count");
}

void add_allow_unmatched_flag(Flags& flags, Arguments& arguments) {
  flags.flag("--allow-unmatched", arguments.allow_unmatched, "go on when some tensors fit nothing in the model");
}

void add_apply_mode_flag(Flags& flags, Options& options) {
  flags.text("--lora-apply-mode", "MODE", options.adapter_mode,
             "auto, immediately (fused) or at_runtime (a side branch)");
}

void add_adapter_flags(Flags& flags, Arguments& arguments) {
  flags.heading("Adapters");
  flags.lora("--lora", arguments.loras, Experts::both, "repeatable; a strength of 1/0.8/0.5 varies by step");
  flags.lora("--high-noise-lora", arguments.loras, Experts::high_noise, "for one expert only");
  flags.lora("--low-noise-lora", arguments.loras, Experts::low_noise, "for the other only");
  flags.text("--lora-model-dir", "FOLDER", arguments.lora_folder, "where a prompt's <lora:name:0.8> is looked for");
  add_apply_mode_flag(flags, arguments.options);
  add_allow_unmatched_flag(flags, arguments);
}

using AddCommand = std::function<Flags(const char* name, const char* help, Command command)>;

void add_lora_commands(const AddCommand& add_command, Arguments& arguments) {
  ToolArguments& tool = arguments.tool;
  constexpr const char* kModelHelp = "a file of weights, a folder of shards, a diffusers folder, or demo";
  const auto add_one_file = [&tool](Flags& flags) {
    flags
        .add("file", "FILE", "an adapter, or a PEFT folder",
             [&tool](const std::string&, const std::string& text) { tool.files = {text}; })
        ->required();
  };
  const auto add_writing_command = [&](const char* name, const char* help, Command command) {
    Flags flags = add_command(name, help, command);
    flags.path("-o,--output", arguments.request.output, "what to write")->required();
    add_allow_unmatched_flag(flags, arguments);
    add_device_flags(flags, arguments);
    return flags;
  };

  Flags inspect = add_command("inspect", "Say what adapters hold", lora_inspect);
  inspect.files(tool.files, "adapters, or PEFT folders")->required();
  inspect.flag("--json", arguments.json, "print one JSON object");
  inspect.flag("-v,--verbose", arguments.verbose, "list every layer");

  Flags check = add_command("check", "Say whether an adapter fits a model", lora_check);
  add_one_file(check);
  check.path("-m,--model", tool.model, kModelHelp)->required();
  check.flag("--json", arguments.json, "print one JSON object");
  add_allow_unmatched_flag(check, arguments);

  Flags merge = add_writing_command("merge", "Add adapters up into one, exactly", lora_merge);
  merge.files(tool.files, "adapters, each as FILE[:STRENGTH]");
  merge.text("--loras", "JSON", tool.lora_list, R"(or as [{"path": "a.safetensors", "strength": 0.8}])");
  merge.number("--rank", tool.rank, "keep the best approximation of at most this rank");
  merge.text("--save_dtype", "TYPE", tool.save_dtype, "fp32, fp16 or bf16 (the default)");
  merge.path("-m,--model", tool.model, "the base model, which DoRA needs and which reconciles names");
  merge.text("--device", "NAME", tool.device, "accepted for ai-toolkit, and echoed");

  Flags bake = add_writing_command("bake", "Write a checkpoint with adapters in its weights", lora_bake);
  bake.path("-m,--model", tool.model, kModelHelp)->required();
  bake.lora("--lora", arguments.loras, Experts::both, "repeatable");
  bake.lora("--high-noise-lora", arguments.loras, Experts::high_noise, "for one expert only");
  bake.lora("--low-noise-lora", arguments.loras, Experts::low_noise, "for the other only");

  Flags convert = add_writing_command("convert", "Write an adapter in another tool's dialect", lora_convert);
  add_one_file(convert);
  convert.text("--to", "DIALECT", tool.dialect, "comfy, kohya, diffusers or peft")->required();
  convert.path("-m,--model", tool.model, "the base model, by which names are translated");

  Flags extract =
      add_writing_command("extract", "Make an adapter from the difference of two checkpoints", lora_extract);
  extract.path("--base", tool.model, kModelHelp)->required();
  extract.path("--tuned", tool.tuned, "the same, fine-tuned")->required();
  extract.number("--rank", tool.rank, "of each changed matrix")->required();
}

void add_generate_flags(Flags flags, Arguments& arguments) {
  Request& request = arguments.request;
  add_prompt_flags(flags, arguments);
  flags.text("-n,--negative-prompt", "TEXT", request.negative_prompt,
             "what to steer away from, in place of the model's own; \"\" for none");
  add_model_and_output_flags(flags, arguments);
  flags.number("-W,--width", request.width, "in pixels");
  flags.number("-H,--height", request.height, "in pixels");
  flags.number("--video-frames", request.frames, "the video's length");
  flags.path("-i,--init-img", request.init_image, "a picture to start from");
  flags.path("--end-img", request.end_image, "and one to end on");
  flags.text("--fit", "HOW", request.fit, "crop (the default), pad or stretch a picture of another shape");
  add_sampling_flags(flags, request);
  add_ltx_flags(flags, arguments);
  add_chunk_flags(flags, arguments);
  add_adapter_flags(flags, arguments);
  flags.heading("Rewriting the prompt");
  CLI::Option* rewriter =
      flags.path("--rewriter", arguments.rewriter, "a Qwen3 or Qwen3-MoE folder, or owner/name, that expands it first");
  for (CLI::Option* option : add_token_flags(flags, arguments.rewrite)) option->needs(rewriter->type_name("MODEL"));
  add_part_flags(flags, arguments.options);
  add_running_flags(flags, arguments);
  add_dry_run_flags(flags, arguments);
  add_teams_flag(flags, arguments.launch);
  flags.flag("--no-decode", request.decode, "stop at the latents", false);
  flags.path("--inputs", request.inputs, "safetensors of noise, prompt_embeds and the like, shaped as in diffusers");
  flags
      .add("-M,--mode", "MODE", "",
           [](const std::string& flag, const std::string& text) {
             if (text != "vid_gen")
               throw InputError(concat(flag, " ", quote(text), " is not supported. The only mode is vid_gen"));
           })
      ->group("");
}

void add_serve_flags(Flags flags, Arguments& arguments) {
  server::Config& config = arguments.server;
  const auto count = [&flags](const char* name, int64_t& target, int64_t least, int64_t most, const char* help) {
    flags.add(name, "N", concat(help, "; ", target, " by default").c_str(),
              [&target, least, most](const std::string& flag, const std::string& text) {
                target = within(flag.c_str(), number_in<int64_t>(flag, text), least, most);
              });
  };
  add_model_flag(flags, arguments.options);
  flags.path("--listen-ip", config.ip, "127.0.0.1 by default, which is this machine alone")->type_name("ADDRESS");
  count("--listen-port", config.port, 0, 65535, "0 takes any that is free");
  flags.path("--data-dir", config.data_folder, "for jobs and videos; ~/.local/share/mutoscope by default")
      ->type_name("FOLDER");
  flags.add("--api-key", "KEY", "asked for on every route but /health; or set MUTOSCOPE_API_KEY",
            [&config](const std::string& flag, const std::string& text) {
              if (text.empty()) throw InputError(flag + " is empty. Give it a key, or leave it out");
              config.api_key = text;
            });
  flags.add("--expire-after", "TIME", "delete finished jobs after 12h or 7d, say; by default they stay",
            [&config](const std::string& flag, const std::string& text) { config.lifetime = seconds_in(flag, text); });
  add_record_flag(flags, arguments.request);
  flags.heading("Limits");
  count("--max-queue", config.limits.queue, 1, INT32_MAX, "jobs that may wait");
  count("--max-pixels", config.limits.pixels, 1, INT32_MAX, "width times height");
  count("--max-frames", config.limits.frames, 1, INT32_MAX, "in one video");
  count("--max-steps", config.limits.steps, 1, INT32_MAX, "in one job");
  count("--max-decode-seconds", config.limits.decode_seconds, 1, 86'400, "to read a job's uploads");
  flags.heading("Adapters");
  flags.path("--lora-model-dir", config.lora_folder, "holds those that jobs may name")->type_name("FOLDER");
  add_apply_mode_flag(flags, arguments.options);
  add_allow_unmatched_flag(flags, arguments);
  add_part_flags(flags, arguments.options);
  flags.path("--upsampler", arguments.request.upsampler, "LTX's latent upsampler, with which every job has two stages");
  flags.heading("Running");
  add_device_flags(flags, arguments);
  add_type_flag(flags, arguments);
  add_memory_flag(flags, arguments.options);
  add_teams_flag(flags, arguments.launch);
}

}  // namespace

std::optional<Command> parse(int argc, char** argv, Arguments& arguments) {
  CLI::App app("Makes video with diffusion transformers.", "mutoscope");
  app.footer("Try: mutoscope generate -p \"a red circle moving left\" -o clip.mp4");
  app.set_version_flag("--version", "mutoscope " MUTOSCOPE_VERSION);
  app.require_subcommand(0, 1);
  std::optional<Command> chosen;
  const auto commands_of = [&chosen](CLI::App& parent) -> AddCommand {
    return [&](const char* name, const char* help, Command command) {
      return Flags(*parent.add_subcommand(name, help)->footer("")->callback([&chosen, command] { chosen = command; }));
    };
  };
  const AddCommand add_command = commands_of(app);

  add_generate_flags(add_command("generate", "Make a video from a prompt", generate), arguments);
  Flags decode_flags = add_command("decode", "Make a video from saved latents", decode);
  decode_flags.path("latents", arguments.latents, "a .safetensors output of generate")->required();
  add_model_and_output_flags(decode_flags, arguments);
  add_part_flags(decode_flags, arguments.options);
  add_running_flags(decode_flags, arguments);
  add_rewrite_flags(add_command("rewrite", "Expand a short prompt with a language model", rewrite), arguments);
  add_serve_flags(add_command("serve", "Keep a model loaded, behind a web page and OpenAI's video API", serve),
                  arguments);
  add_lora_commands(commands_of(*app.add_subcommand("lora", "Inspect, check, merge, bake, convert or extract adapters")
                                     ->footer("")
                                     ->require_subcommand(1)),
                    arguments);
  Flags info_flags = add_command("info", "Say how a video was made, or what a model file is", info);
  info_flags.path("file", arguments.file, "an output of generate or decode, or a model file")->required();
  info_flags.flag("--json", arguments.json, "print one JSON object");
  Flags selftest_flags = add_command("selftest", "Check a back end against the reference one", selftest);
  add_device_flags(selftest_flags, arguments);
  Flags bench_flags = add_command("bench", "Time the kernels", bench);
  add_device_flags(bench_flags, arguments);
  add_type_and_json_flags(bench_flags, arguments);
  bench_flags.text("--only", "NAME", arguments.filter, "time those whose name contains this");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    if (arguments.leads()) app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    std::string command;
    for (const CLI::App* level = &app; !level->get_subcommands().empty(); level = level->get_subcommands()[0]) {
      command += level->get_subcommands()[0]->get_name() + " ";
    }
    std::string_view cause = error.what();
    if (cause.starts_with("mutoscope: ")) cause.remove_prefix(cause.find(' ') + 1);
    throw InputError(concat(cause, ". See `mutoscope ", command, "--help`"));
  }
  if (!chosen)
    throw InputError(
        "a command is needed: generate, decode, rewrite, serve, lora, info, selftest or bench. See `mutoscope --help`");
  return chosen;
}

}  // namespace mutoscope::cli
