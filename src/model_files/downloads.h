#pragma once

#include <functional>
#include <list>
#include <map>
#include <set>

#include "formats/staging.h"
#include "model_files/family.h"
#include "model_files/models_dir.h"
#include "model_files/needed_files.h"
#include "ranks/group.h"

namespace mutoscope {

// Downloads turns Hugging Face names into local paths. A later fetch changes each added string in place, and leaves a
// local path as it is. A path may lead to outlines (see hub/outline.h), which last as long as this object.
class Downloads {
 public:
  explicit Downloads(const Observer& observer, const std::string& models_dir = "");

  // From this call on, names are first looked for in the options' `models_dir`. One that is found changes at once.
  void add_model(Options& options, const PartNames& needed, Families families);
  // The options' `model` may name anything that Mutoscope reads, such as a rewriter or a LoRA.
  void add_named(Options& options, Families families);
  void add_network(std::string& name, std::string_view part);
  // The request's settings may name networks, such as an upsampler and LoRAs, and each of them is added.
  void add_networks_of(Request& request);

  // `fetch` would download this many bytes.
  int64_t missing_bytes() const;
  // Before a large download, the paths lead to outlines and `check` can refuse the job. Either all of `ranks` run
  // `check` or none does, so it may be a collective operation.
  void fetch(const std::function<void()>& check = {}, Group* ranks = nullptr);
  // `fetch_outlines` downloads only the headers of weights that are not in the cache.
  void fetch_outlines();

 private:
  struct Item {
    std::string& path;
    hub::Repository& repository;
    NeededFiles files;
    Families families;  // These are set if the item is a model or one of its parts.
  };
  using Wanted = std::set<std::pair<hub::Repository*, std::string>>;

  // The result is true if `name` has become a path in the models folder, or in the cache.
  bool find_locally(std::string& name, std::string_view kind);
  void note_copies();
  hub::Repository& repository_of(const hub::Name& name);
  // Only the headers of the item's weights are fetched, unless they show that a needed part is in there.
  static void spare_unless_needed(Item& item, const PartNames& needed, Families families);
  // While outlining, a family is known only by an index or a name, which spares a second fetch of each file's header.
  void note_licences(bool outlining);
  // The result lists the files that must be downloaded in full.
  Wanted wanted(bool outlining) const;
  void download(const Wanted& files) const;
  void point_at_files(Item& item, bool outlining);

  Observer observer_;
  ModelsDir models_dir_;
  std::vector<std::string> copies_;  // These files of the models folder stand in for files on the hub.
  std::map<std::string, hub::Repository> repositories_;
  std::list<Item> items_;
  std::list<Staging> outlines_;
  bool has_noted_licences_ = false;
};

// The returned options name local paths, with all of the model's parts on disk.
Options downloaded(Options options, Families families, const Observer& observer);
std::string downloaded(std::string name, std::string_view part, const Observer& observer,
                       const std::string& models_dir = "");

}  // namespace mutoscope
