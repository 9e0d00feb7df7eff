#pragma once

#include "formats/checkpoint.h"
#include "formats/folder.h"

namespace mutoscope {

constexpr std::string_view kSpieceModel = "spiece.model";

// The tokenizer.json that transformers would make of a T5 folder's spiece.model and the configs beside it.
// SentencePiece's own library gives other ids, for special tokens and some accents.
File convert_spiece(const Folder& folder);
// The same for a model that comes alone: T5's, which is Unigram, or Gemma's, which is BPE.
File convert_spiece(const File& file);

// ComfyUI keeps a model's bytes in a tensor, and llama.cpp its pieces in the metadata.
bool has_spiece(const Checkpoint& checkpoint);
File convert_spiece(const Checkpoint& checkpoint);

}  // namespace mutoscope
