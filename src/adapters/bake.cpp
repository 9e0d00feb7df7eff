#include <algorithm>
#include <array>
#include <filesystem>
#include <future>

#include "adapters/patching.h"
#include "adapters/tools.h"
#include "backends/select.h"
#include "core/machine.h"
#include "core/text.h"
#include "formats/compressed.h"
#include "formats/staging.h"
#include "formats/torch_file.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

// Large enough for the product and the write to be efficient, and small enough to stay in the cache between them.
constexpr int64_t kChunkBytes = int64_t{2} << 20;
// No smaller change can take a finite f16 to infinity.
constexpr float kHarmlessChange = 15;

void copy_bytes(Ops& ops, const File& file, size_t offset, size_t length, OutputFile& output) {
  for (size_t done = 0; done < length; done += kChunkBytes) {
    ops.check_for_stop();
    const size_t count = std::min<size_t>(kChunkBytes, length - done);
    output.write(file.contents().substr(offset + done, count));
    file.drop_pages(offset + done, count);
  }
}

// Threads that each compute a chunk and write it in its turn, so that computing and writing overlap and no core waits
// at a barrier for one that is in the kernel.
class Lanes {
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

// One checkpoint with the adapters matched to it.
class Baker {
 public:
  Baker(Ops& ops, const Checkpoint& checkpoint, const std::vector<WeightedAdapter>& adapters,
        const ToolOptions& options)
      : ops_(ops), checkpoint_(checkpoint), matcher_(checkpoint), lanes_(ops.backend().name(), options.threads) {
    matches_.reserve(adapters.size());
    for (const auto& [adapter, strength] : adapters) {
      // One at strength 0 is checked like any other, but grows no tensor.
      const Match& match =
          matches_.emplace_back(strength == 0 ? Matcher(matcher_).match(adapter, true) : matcher_.match(adapter, true));
      if (strength == 0) continue;
      for (const auto& [tensor, patches] : match.patches) {
        for (const Patch& patch : patches) applied_[tensor].push_back({&patch, strength});
      }
    }
    report_unmatched(adapters, matches_, options);
    check_eight_bit_tensors(options);
  }

  int64_t changed_count() const { return std::ssize(applied_); }

  // Writes the tensors of one of the checkpoint's files or, if `source` is empty, of all, in their stored order.
  void write(const std::string& source, const std::string& destination) const {
    std::vector<TensorEntry> entries;
    for (const auto& [name, stored] : checkpoint_.tensors) {
      if (source.empty() || stored.file.name() == source)
        entries.push_back({name, matcher_.shape_of(name), stored.dtype});
    }
    std::ranges::sort(entries, {}, [this](const TensorEntry& entry) {
      const StoredTensor& stored = checkpoint_.tensors.at(entry.name);
      return std::tie(stored.file.name(), stored.offset);
    });
    OutputFile output(destination);
    Metadata metadata = source.empty() ? checkpoint_.files.begin()->second : checkpoint_.files.at(source);
    if (!checkpoint_.is_plain && metadata.empty()) metadata.emplace("format", "pt");  // transformers asks for it
    output.write(safetensors_header(entries, metadata));
    for (const TensorEntry& entry : entries) {
      const StoredTensor& stored = checkpoint_.tensors.at(entry.name);
      if (applied_.contains(entry.name)) {
        write_patched(entry, stored, output);
      } else {
        copy_bytes(ops_, stored.file, stored.offset, stored.bytes(), output);
      }
    }
    output.publish();
  }

 private:
  void check_eight_bit_tensors(const ToolOptions& options) const {
    const auto is_eight_bit = [this](const auto& entry) {
      return size_of(checkpoint_.tensors.at(entry.first).dtype) == 1;
    };
    for (const auto& [name, stored] : checkpoint_.tensors) refuse_if_encoded(checkpoint_, name);
    const auto first = std::ranges::find_if(applied_, is_eight_bit);
    if (first == applied_.end()) return;
    options.note(concat("warning: ", quote(first->first), " is fp8, whose rounding loses much of a small delta. ",
                        "An f16 or bf16 checkpoint keeps it"));
  }

  void write_patched(const TensorEntry& entry, const StoredTensor& stored, OutputFile& output) const {
    const PatchedTensor patched(ops_, stored.view(), applied_.at(entry.name));
    const Shape matrix = matrix_shape(entry.shape);
    const bool direct = is_compute_type(entry.dtype);
    const bool harmless = direct && patched.largest_change() <= kHarmlessChange;
    const int64_t chunk_rows = ceil_div(kChunkBytes, matrix[1] * size_of(entry.dtype));
    lanes_.write_in_order(ceil_div(matrix[0], chunk_rows), output, [&](int64_t chunk, Backend& backend) {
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
    stored.drop_pages();
  }

  Ops& ops_;
  const Checkpoint& checkpoint_;
  Matcher matcher_;
  Lanes lanes_;
  std::vector<Match> matches_;
  std::map<std::string, std::vector<Applied>> applied_;
};

struct Copy {
  File file;
  fs::path name;  // within the output folder
};

// All but the weights of the networks that are baked, whose other variants would be left without the adapters.
void list_other_files(const BaseModel& model, const Folder& folder, const fs::path& within, std::vector<Copy>& copies) {
  const auto network = std::ranges::find(model.networks, within.string(), &BaseModel::Network::subfolder);
  const bool is_baked = network != model.networks.end();
  for (const std::string& name : folder.list()) {
    if (name.starts_with('.')) continue;
    if (is_baked && !network->checkpoint.is_plain && name.find(".index.") != std::string::npos) continue;
    if (folder.has_folder(name)) {
      if (within.empty() && !is_baked) list_other_files(model, folder / name, name, copies);
    } else if (name.ends_with(".json") || (!is_baked && !within.empty())) {
      copies.push_back({folder.open(name), within / name});
    }
  }
}

// Pickled or compressed shards become one file, since their index names files that are not written.
void write_network(const Baker& baker, const BaseModel::Network& network, const OutputFolder& folder) {
  for (const auto& [source, metadata] : network.checkpoint.files) {
    const fs::path name = fs::path(source).filename();
    if (!network.checkpoint.is_plain) {
      const fs::path whole =
          name.string().starts_with("diffusion_") ? "diffusion_pytorch_model.safetensors" : "model.safetensors";
      return baker.write("", folder.place_for(network.subfolder / whole));
    }
    baker.write(source, folder.place_for(network.subfolder / name));
  }
}

}  // namespace

ToolResult bake(Ops& ops, const BaseModel& model, const std::vector<WeightedAdapter>& adapters,
                const ToolOptions& options) {
  if (const std::string ending = fs::path(options.output).extension();
      std::ranges::count(kTorchEndings, ending) > 0 || ending == kCompressedEnding)
    throw InputError(options.output + ": a baked model is written as safetensors. End its name in .safetensors");
  std::vector<std::unique_ptr<Baker>> bakers;
  ToolResult result;
  int64_t bytes = 0;
  for (const BaseModel::Network& network : model.networks) {
    result.layers +=
        bakers.emplace_back(std::make_unique<Baker>(ops, network.checkpoint, adapters, options))->changed_count();
    result.tensors += std::ssize(network.checkpoint.tensors);
    for (const auto& [name, stored] : network.checkpoint.tensors) bytes += stored.bytes();
  }

  if (!model.folder || options.output.ends_with(".safetensors")) {
    if (bakers.size() > 1)
      throw InputError(concat(model.folder->path(), ": has two transformers. Name one's folder, or bake to a folder"));
    check_writable(options.output, bytes, files_of(adapters, model));
    bakers[0]->write("", options.output);
    return result;
  }

  std::vector<Copy> copies;
  list_other_files(model, *model.folder, "", copies);
  for (const Copy& copy : copies) bytes += std::ssize(copy.file.contents());
  OutputFolder folder(options.output, bytes);
  for (size_t i = 0; i < bakers.size(); ++i) write_network(*bakers[i], model.networks[i], folder);
  for (const auto& [file, name] : copies) {
    OutputFile output(folder.place_for(name));
    copy_bytes(ops, file, 0, file.contents().size(), output);
    output.publish();
  }
  folder.publish();
  return result;
}

}  // namespace mutoscope
