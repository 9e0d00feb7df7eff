#pragma once

#include <span>

#include "model_files/lora_labels.h"

// What a job's model and LoRAs are taken for, and the line that says so.
namespace mutoscope {

struct Identity {
  // Records that a fact rests on a file's name, if it does.
  void guess_from_name(bool is_guess, std::string_view fact);

  std::string title;  // "Wan 2.2 T2V-A14B"
  std::vector<std::string> guesses;
};

// Refuses checkpoints that don't make up a model. If the model or a LoRA is a distillation, the request gets the
// settings for that wherever it has none.
Identity identify_job(const ModelFolder& model, std::span<const LabelledLora> loras, Request& request,
                      const NoteSink& note);
// Throws a LoraMismatch if the LoRAs are wrong for a job with these settings.
void check_loras(const ModelFolder& model, std::span<const LabelledLora> loras, const Request& settings,
                 Identity& identity, const NoteSink& note);
// Decoding needs no transformer, so it knows only the family.
Identity identify_decoding(const ModelFolder& model);

// "Wan 2.2 T2V-A14B, 6 steps (2 high-noise, 4 low-noise), cfg 1, shift 5, euler, 832x480x81". Decoding has no job.
std::string summary_of(const Identity& identity, const Report& report, const Job* job);

// Whether a LoRA is meant to make the model a distilled one. It throws a LoraMismatch if that is unclear and the
// request leaves the steps or the guidance to the defaults.
bool distils(const LabelledLora& lora, const Request& request);

}  // namespace mutoscope
