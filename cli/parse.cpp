#include <CLI/CLI.hpp>

#include "base_setup.h"
#include "batch_flags.h"
#include "commands.h"
#include "core/text.h"
#include "examples.h"
#include "flags.h"
#include "lora_flags.h"
#include "preset_commands.h"
#include "previews.h"
#include "resume_command.h"
#include "settings/checks.h"
#include "usage_errors.h"
#include "values.h"

namespace mutoscope::cli {
namespace {

void add_verbose_flag(Flags& flags, Arguments& arguments) { flags.flag("-v,--verbose", arguments.verbose, "say more"); }
void add_json_flag(Flags& flags, Arguments& arguments) {
  flags.flag("--json", arguments.json, "print the results as one JSON object");
}

void add_device_flags(Flags& flags, Arguments& arguments) {
  flags.rows({"backend", "threads"}, arguments.options);
  add_verbose_flag(flags, arguments);
}

void add_split_flags(Flags& flags, Launch& launch) {
  flags.number("--guidance-ranks", launch.teams, "under mpirun, form N teams that share out the guidance passes");
  flags.number("--sequence-ranks", launch.sequence_ranks, "under mpirun, split each team's tokens N ways");
}

// Call this right after adding SettingGroup::running, whose heading these flags share.
void add_running_flags(Flags& flags, Arguments& arguments) {
  add_verbose_flag(flags, arguments);
  add_json_flag(flags, arguments);
  flags.flag("--profile", arguments.profile, "print each operation's time and share of the peak");
  for (const char* name : {"--diffusion-fa", "--offload-to-cpu", "--vae-tiling"}) flags.ignored(name);
}

// The --prompt flag must have been added before this call.
void add_prompt_file_flag(Flags& flags, Arguments& arguments) {
  CLI::Option* prompt =
      flags.option("--prompt")->each([&arguments](const std::string&) { arguments.has_prompt = true; });
  flags.path("--prompt-file", arguments.prompt_file, "a UTF-8 file with the prompt")->excludes(prompt);
}

void add_dry_run_flags(Flags& flags, Arguments& arguments) {
  flags.flag("--dry-run", arguments.dry_run, "say what to download, whether it fits and how long it takes");
  flags.number("--ranks", arguments.launch.planned_ranks, "plan for this many ranks");
}

void add_rewrite_flags(Flags flags, Arguments& arguments) {
  Request& request = arguments.request;
  flags.path("-m,--model", request.rewriter, "a Qwen3 or Qwen3-MoE folder, or owner/name")
      ->type_name("MODEL")
      ->required();
  flags.rows({"prompt"}, request);
  add_prompt_file_flag(flags, arguments);
  flags.flag("--raw", arguments.raw, "continue the text as typed, with no instructions and no chat template");
  flags.path("-o,--output", request.output, "a .safetensors file for the new tokens and their logits");
  flags.heading("Sampling (the defaults are the model's own)");
  flags.rows({"max_tokens", "temperature", "top_k", "top_p", "seed"}, request);
  flags.group(SettingGroup::running, nullptr, arguments.options);
  add_running_flags(flags, arguments);
  add_dry_run_flags(flags, arguments);
}

void add_decode_flags(Flags flags, Arguments& arguments) {
  flags.path("latents", arguments.latents, "a .safetensors output of generate")->required();
  flags.rows({"model"}, arguments.options);
  add_preset_flag(flags, arguments);
  flags.rows({"output", "no_record", "fps"}, arguments.request);
  flags.heading("What the run joined with its latents");
  flags.rows({"extend", "init_video", "mask", "audio", "fit"}, arguments.request);
  flags.group(SettingGroup::parts, nullptr, arguments.options);
  flags.group(SettingGroup::running, nullptr, arguments.options);
  add_running_flags(flags, arguments);
}

// stable-diffusion.cpp's commands have these flags. Each accepts only the value that applies here anyway.
void add_hidden_flags(Flags& flags, Request& request) {
  flags.heading("");
  flags.add("--high-noise-sampling-method", "NAME", "", [&](const std::string& flag, const std::string& text) {
    if (text != request.sampling_method)
      throw InputError(concat(flag, " must equal --sampling-method, since one solver runs both experts"));
  });
  flags.add("--rng", "NAME", "", [](const std::string& flag, const std::string& text) {
    if (text != "cpu") throw InputError(concat(flag, " ", quote(text), " is not supported. Noise is drawn as by cpu"));
  });
  flags.add("-M,--mode", "MODE", "", [](const std::string& flag, const std::string& text) {
    if (text != "vid_gen")
      throw InputError(concat(flag, " ", quote(text), " is not supported. The only mode is vid_gen"));
  });
}

void add_generate_flags(Flags flags, Arguments& arguments) {
  add_preset_flag(flags, arguments);
  add_from_flag(flags, arguments);
  for (int group = 0; group <= static_cast<int>(SettingGroup::running); ++group) {
    flags.group(static_cast<SettingGroup>(group), &arguments.request, arguments.options);
    if (group == 0) add_prompt_file_flag(flags, arguments);
    if (group == static_cast<int>(SettingGroup::sampling)) add_batch_flags(flags, arguments);
  }
  add_running_flags(flags, arguments);
  add_dry_run_flags(flags, arguments);
  add_preview_flags(flags, arguments);
  add_split_flags(flags, arguments.launch);
  add_hidden_flags(flags, arguments.request);
}

void add_serve_flags(Flags flags, Arguments& arguments) {
  server::Config& config = arguments.server;
  const auto count = [&flags](const char* name, int64_t& target, int64_t least, int64_t most, const char* help) {
    flags.add(name, "N", concat(help, "; ", target, " by default"),
              [&target, least, most](const std::string& flag, const std::string& text) {
                target = within(flag.c_str(), number_in<int64_t>(flag, text), least, most);
              });
  };
  flags.rows({"model"}, arguments.options);
  add_preset_flag(flags, arguments);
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
  flags.heading("Limits");
  count("--max-queue", config.limits.queue, 1, INT32_MAX, "jobs that may wait");
  count("--max-pixels", config.limits.pixels, 1, INT32_MAX, "width times height");
  count("--max-frames", config.limits.frames, 1, INT32_MAX, "in one video");
  count("--max-steps", config.limits.steps, 1, INT32_MAX, "in one job");
  count("--max-decode-seconds", config.limits.decode_seconds, 1, 86'400, "to read a job's uploads");
  count("--max-upload-mib", config.limits.upload_mib, 1, 65'536, "a job's files together, in MiB");
  flags.heading("LoRAs");
  flags.path("--lora-model-dir", config.lora_folder, "holds those that jobs may name")->type_name("FOLDER");
  flags.rows({"adapter_mode", "allow_unmatched"}, arguments.options);
  flags.heading("For every job");
  flags.rows({"no_record", "save_every"}, arguments.request);
  for (const Setting& setting : all_settings()) {
    if (setting.type == SettingType::model_file) flags.rows({setting.name}, arguments.request);
  }
  flags.group(SettingGroup::parts, nullptr, arguments.options);
  flags.group(SettingGroup::running, nullptr, arguments.options);
  add_verbose_flag(flags, arguments);
  add_split_flags(flags, arguments.launch);
}

}  // namespace

std::optional<Command> parse(int argc, char** argv, Arguments& arguments) {
  CLI::App app("Makes video with diffusion transformers.", "mutoscope");
  app.footer("Each command has its own --help.");
  show_examples(app);
  app.set_version_flag("--version", "mutoscope " MUTOSCOPE_VERSION);
  app.require_subcommand(0, 1);
  std::optional<Command> chosen;
  const auto commands_of = [&](CLI::App& parent) -> AddCommand {
    return [&](const char* name, const char* help, Command command) {
      return Flags(*parent.add_subcommand(name, help)->footer("")->callback([&chosen, command] { chosen = command; }),
                   arguments.typed);
    };
  };
  const AddCommand add_command = commands_of(app);

  add_generate_flags(add_command("generate", "Make a video from a prompt", generate), arguments);
  Flags resume_flags = add_command("resume", "Finish a run that was stopped or killed", resume);
  add_resume_flags(resume_flags, arguments);
  add_running_flags(resume_flags, arguments);
  add_split_flags(resume_flags, arguments.launch);
  add_decode_flags(add_command("decode", "Make a video from saved latents", decode), arguments);
  add_rewrite_flags(add_command("rewrite", "Expand a short prompt with a language model", rewrite), arguments);
  add_serve_flags(add_command("serve", "Keep a model loaded, behind a web page and OpenAI's video API", serve),
                  arguments);
  add_lora_commands(commands_of(*app.add_subcommand("lora", "Inspect, check, merge, bake, convert or extract LoRAs")
                                     ->footer("")
                                     ->require_subcommand(1)),
                    arguments);
  add_preset_commands(add_command, arguments);
  Flags info_flags = add_command("info", "Say how a video was made, or what a model file is", info);
  info_flags.path("file", arguments.file, "an output of generate or decode, or a model file")->required();
  info_flags.flag("--json", arguments.json, "print one JSON object");
  Flags selftest_flags = add_command("selftest", "Check a back end against the reference one", selftest);
  add_device_flags(selftest_flags, arguments);
  Flags bench_flags = add_command("bench", "Time the kernels", bench);
  add_device_flags(bench_flags, arguments);
  bench_flags.rows({"type"}, arguments.options);
  add_json_flag(bench_flags, arguments);
  bench_flags.text("--only", "NAME", arguments.filter, "time those whose name contains this");

  check_words(app, std::span(argv, argc).subspan(std::min(argc, 1)));
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    if (arguments.leads()) app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw InputError(explain(error, app));
  }
  if (!chosen) throw InputError(ask_for_a_command(app));
  if (const CLI::Option* budget = app.get_subcommands()[0]->get_option_no_throw("--max-memory");
      budget != nullptr && !budget->empty())
    arguments.launch.size_unit = unit_in("--max-memory", budget->results().back());
  return chosen;
}

}  // namespace mutoscope::cli
