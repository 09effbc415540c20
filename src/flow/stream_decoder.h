#pragma once

#include "hwtrace/types.h"

namespace hwtrace::flow {

// Decodes one StreamPart into the Sink that it was made with. One for each trace protocol.
class StreamDecoder {
 public:
  virtual ~StreamDecoder() = default;

  // Calls on_context(), then gives the flow whose time is below `until`. Returns the time of
  // what comes next, or end_of_time when all has been given.
  virtual Nanoseconds advance(Nanoseconds until) = 0;
};

}  // namespace hwtrace::flow
