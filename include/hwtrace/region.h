#pragma once

#include "hwtrace/session.h"

namespace hwtrace {

// Records all threads of this process, from its construction until finish(). The session runs in
// a helper process, so the file is completed even if this one crashes.
class HWTRACE_API Region {
 public:
  // `options` names no target. Returns once tracing has begun; throws if it cannot.
  explicit Region(RecordOptions options);
  // Finishes, and keeps any error to itself.
  ~Region();

  // With a `ring_size`: asks for the rings to be written out, and does not wait for that.
  void request_snapshot();
  // Returns when the file is complete. Throws if the recording failed on the way.
  void finish();

 private:
  struct Helper;
  std::unique_ptr<Helper> helper_;
};

}  // namespace hwtrace
