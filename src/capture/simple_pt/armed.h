#pragma once

#include "capture/simple_pt/driver.h"
#include "hwtrace/source.h"

// A trace that goes on with no recorder. What `--collect` and `--disarm` need stays in /run, and
// the driver's own reports of processes gather in an ftrace instance of ours.
namespace hwtrace::capture::simple_pt {

// Keeps `earlier` for disarm(), and begins to gather reports. Returns false if there can be none.
bool remember_arming(System& system, const Settings& earlier);
// The settings from before the arming; none if hwtrace has armed nothing.
std::optional<Settings> settings_before_arming(System& system);
void forget_arming(System& system);

// Adds the address spaces of the processes that run now or have mapped code since the arming.
void record_address_spaces(Recorder& recorder, System& system, const Driver& driver);

}  // namespace hwtrace::capture::simple_pt
