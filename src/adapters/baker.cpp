#include "adapters/baker.h"

#include <algorithm>
#include <array>
#include <future>
#include <nlohmann/json.hpp>

#include "backends/select.h"
#include "core/text.h"
#include "formats/compressed.h"
#include "formats/gguf.h"
#include "formats/integrity.h"
#include "formats/json.h"
#include "formats/quantized_layers.h"
#include "formats/torch_file.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

// Large enough for the matmul and the write to be efficient, and small enough to stay in the cache between them.
constexpr int64_t kChunkBytes = int64_t{2} << 20;
// No smaller change can take a finite f16 to infinity.
constexpr float kHarmlessChange = 15;

// One file's tensors, with the scales and markers that a Checkpoint folds away.
std::map<std::string, StoredTensor> tensors_as_stored(const File& file) {
  if (is_gguf(file)) return read_gguf(file).tensors;
  if (is_torch_file(file)) return read_torch_file(file);
  return (is_compressed(file) ? read_compressed_safetensors(file) : read_safetensors(file)).tensors;
}

bool needs_widening(const StoredTensor& stored) { return stored.is_encoded() || size_of(stored.dtype) == 1; }

}  // namespace

// Threads that each compute a chunk and write it in its turn, so that computing and writing overlap and no core waits
// at a barrier for one that is in the kernel.
class Baker::Lanes {
 public:
  Lanes(const std::string& backend, int threads) {
    constexpr int kMostUseful = 4;  // the writes are serial
    for (int i = std::min(threads > 0 ? threads : usable_cores(), kMostUseful); i > 0; --i)
      backends_.push_back(create_backend(backend, 1));
  }

  void write_in_order(int64_t chunks, OutputFile& output,
                      const std::function<Tensor(int64_t, Backend&)>& compute) const {
    // A failure passes from each turn to the next, and so reaches the last.
    std::vector<std::vector<std::promise<void>>> written(std::min<size_t>(backends_.size(), chunks));
    std::vector<std::future<void>> turns;
    turns.reserve(chunks);
    for (int64_t chunk = 0; chunk < chunks; ++chunk)
      turns.push_back(written[chunk % written.size()].emplace_back().get_future());
    std::vector<std::future<void>> lanes;
    lanes.reserve(written.size());
    for (size_t lane = 0; lane < written.size(); ++lane) {
      lanes.push_back(std::async(std::launch::async, [&, lane] {
        std::vector<std::promise<void>>& own = written[lane];
        size_t done = 0;
        try {
          for (; done < own.size(); ++done) {
            const auto chunk = static_cast<int64_t>(lane + done * written.size());
            const Tensor rows = compute(chunk, *backends_[lane]);
            if (chunk > 0) turns[chunk - 1].get();
            output.write(rows);
            own[done].set_value();
          }
        } catch (...) {
          for (; done < own.size(); ++done) own[done].set_exception(std::current_exception());
        }
      }));
    }
    turns.back().get();
  }

 private:
  std::vector<std::unique_ptr<Backend>> backends_;
};

Baker::Baker(Ops& ops, const Checkpoint& checkpoint, Patches patches, std::vector<File> adapters, int threads)
    : ops_(ops),
      checkpoint_(checkpoint),
      patches_(std::move(patches)),
      adapters_(std::move(adapters)),
      threads_(threads) {
  refuse_if_half_downloaded(checkpoint);
  for (const auto& [name, applied] : patches_) {
    if (!needs_widening(checkpoint.tensors.at(name))) continue;
    ++widened_count_;
    std::ranges::move(side_tensor_names(name), std::inserter(dropped_, dropped_.end()));
  }
  for (const File& file : checkpoint.sources) {
    const std::string& path = file.name();
    for (const auto& [name, stored] : tensors_as_stored(file)) {
      if (is_blocked(stored.dtype)) {
        throw InputError(concat(checkpoint.name, ": is ", name_of(stored.dtype), " (", quote(name),
                                "), which only `generate` takes, since safetensors can't hold it. Use another file"));
      }
      // Of two shards with the same tensor, the index has chosen one.
      const auto chosen = checkpoint.tensors.find(name);
      const bool is_spare =
          checkpoint.is_plain && chosen != checkpoint.tensors.end() && chosen->second.file.name() != path;
      if (is_spare || dropped_.contains(name)) continue;
      entries_.push_back({patches_.contains(name) ? patched_entry(name) : TensorEntry{name, stored.shape, stored.dtype},
                          stored, path});
    }
  }
  std::ranges::stable_sort(entries_, {},
                           [](const Entry& entry) { return std::tie(entry.source, entry.stored.offset); });
}

int64_t Baker::bytes() const {
  int64_t total = 0;
  for (const Entry& entry : entries_) total += element_count(entry.written.shape) * size_of(entry.written.dtype);
  return total;
}

void Baker::write(const std::string& source, const std::string& destination) const {
  std::vector<const Entry*> own;
  std::vector<TensorEntry> header;
  std::set<std::string_view> names;
  for (const Entry& entry : entries_) {
    if ((!source.empty() && entry.source != source) || !names.insert(entry.written.name).second) continue;
    own.push_back(&entry);
    header.push_back(entry.written);
  }
  prepare_files(checkpoint_, ops_.stop());
  const Lanes lanes(ops_.backend().name(), threads_);
  OutputFile output(destination);
  output.write(safetensors_header(header, metadata_of(source)));
  for (const Entry* entry : own) {
    if (patches_.contains(entry->written.name)) {
      write_patched(entry->written, lanes, output);
    } else {
      copy_bytes(ops_, entry->stored.file, entry->stored.offset, entry->stored.bytes(), output);
    }
  }
  for (const File& adapter : adapters_) adapter.check_unchanged();
  output.publish();
}

std::string Baker::updated_index(const File& index) const {
  if (widened_count_ == 0 || !Json::parse(index)["weight_map"].is_object()) return std::string(index.contents());
  nlohmann::json json = nlohmann::json::parse(index.contents());
  for (const std::string& name : dropped_) json["weight_map"].erase(name);
  if (json.contains("metadata") && json["metadata"].is_object()) json["metadata"]["total_size"] = bytes();
  return json.dump(2) + "\n";
}

TensorEntry Baker::patched_entry(const std::string& name) const {
  const StoredTensor& stored = checkpoint_.tensors.at(name);
  // f16 rounds eight times as finely as bf16 in the same room, and weights lie well within its range.
  TensorEntry entry{name, stored.shape, needs_widening(stored) ? DType::f16 : stored.dtype};
  for (const Applied& applied : patches_.at(name)) {
    if (const Shape& grown = applied.patch->change.delta.padded_shape; !grown.empty()) entry.shape = grown;
  }
  return entry;
}

Metadata Baker::metadata_of(const std::string& source) const {
  Metadata metadata = source.empty() ? checkpoint_.files.begin()->second : checkpoint_.files.at(source);
  if (!checkpoint_.is_plain && metadata.empty()) metadata.emplace("format", "pt");  // transformers asks for it
  for (const auto& [path, other] : checkpoint_.files) {
    const auto layers = other.find("_quantization_metadata");
    if (source.empty() && layers != other.end() && metadata.insert(*layers).first->second != layers->second)
      throw InputError(checkpoint_.name + ": its shards each list their own quantised layers. Bake it to a folder");
  }
  for (const auto& [name, applied] : patches_) {
    if (needs_widening(checkpoint_.tensors.at(name))) unmark_layer(metadata, name);
  }
  return metadata;
}

void Baker::write_patched(const TensorEntry& entry, const Lanes& lanes, OutputFile& output) const {
  const StoredTensor& stored = checkpoint_.tensors.at(entry.name);
  const PatchedTensor patched(ops_, stored.values(), patches_.at(entry.name));
  const Shape matrix = matrix_shape(entry.shape);
  const bool direct = is_compute_type(entry.dtype);
  const bool harmless = direct && !needs_widening(stored) && patched.largest_change() <= kHarmlessChange;
  const int64_t chunk_rows = ceil_div(kChunkBytes, matrix[1] * size_of(entry.dtype));
  lanes.write_in_order(ceil_div(matrix[0], chunk_rows), output, [&](int64_t chunk, Backend& backend) {
    ops_.check_for_stop();
    Piece piece = Piece::whole(entry.name, matrix);
    piece.rows = {{chunk * chunk_rows, std::min(chunk_rows, matrix[0] - chunk * chunk_rows)}};
    Tensor rows =
        backend.to_host(backend.sum_patched(std::array{patched.rows_of(piece)}, direct ? entry.dtype : DType::f32));
    if (!direct) rows = convert(rows, entry.dtype);
    if (!harmless && !all_finite(rows)) {
      throw InputError(concat(checkpoint_.name, ": ", quote(entry.name), " would hold NaN or infinity in ",
                              name_of(entry.dtype), ". Lower the strength"));
    }
    return rows;
  });
  stored.finish_reading();
}

void copy_bytes(Ops& ops, const File& file, size_t offset, size_t length, OutputFile& output) {
  for (size_t done = 0; done < length; done += kChunkBytes) {
    ops.check_for_stop();
    const size_t count = std::min<size_t>(kChunkBytes, length - done);
    try {
      output.write(file.contents().substr(offset + done, count));
    } catch (const RunError&) {
      file.check_unchanged();  // writing what has been cut off fails too
      throw;
    }
    file.finish_reading(offset + done, count);
  }
}

}  // namespace mutoscope
