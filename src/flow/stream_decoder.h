#pragma once

#include "hwtrace/types.h"

namespace hwtrace::flow {

// Where to go on after the flow was lost.
enum class Resume : std::uint8_t { at_next_address, at_next_psb };

// Decodes one StreamPart into the Sink that it was made with. One for each trace protocol.
class StreamDecoder {
 public:
  virtual ~StreamDecoder() = default;

  // Calls on_context(), then gives the flow whose time is below `until`. Returns the time of
  // what comes next, or end_of_time when all has been given.
  virtual Nanoseconds advance(Nanoseconds until) = 0;

  // After the last advance(): whether the flow runs on, outside the part, at the last hop's target.
  virtual bool runs_on() { return false; }
};

}  // namespace hwtrace::flow
