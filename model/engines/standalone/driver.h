// Runs one request on Brian2's generated network, so that one executable serves every trial.
//
// request.txt has one command per line:
//   steps FIRST END SEED TIME  TIME precedes step FIRST if a faster clock was stopped in between
//   set STEP NAME FILE        before STEP, load a variable as Brian2's run_args do
//   probe NAME INTERVAL FILE  append an array every INTERVAL steps
//   events NAME FILE          append the count and the cells of an event in every step
//   stop NAME                 end with the first step in which a cell has this event
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace visattn {

struct Array {
    std::function<const void*()> get_pointer;  // Brian2CUDA rotates its event spaces
    size_t byte_count;
};

struct Probe {
    const Array* array;
    int64_t interval;
    std::ofstream file;
};

std::map<std::string, Array> arrays;
std::multimap<int64_t, std::pair<std::string, std::string>> assignments;
std::vector<Probe> probes, event_probes;
std::vector<const Array*> stop_events;
int64_t first_step, end_step;
uint32_t seed;
double start_time;
bool is_stopped = false;

void copy_to_host(void* target, const Array& array, size_t offset, size_t byte_count) {
    const char* source = static_cast<const char*>(array.get_pointer()) + offset;
#ifdef __CUDACC__
    CUDA_SAFE_CALL(cudaMemcpy(target, source, byte_count, cudaMemcpyDeviceToHost));
#else
    std::memcpy(target, source, byte_count);
#endif
}

void append_sample(Probe& probe, size_t byte_count) {
    std::vector<char> bytes(byte_count + 1);
    copy_to_host(bytes.data(), *probe.array, 0, byte_count);
    probe.file.write(bytes.data(), byte_count);
}

// The last entry of an event space is the number of events in this step.
int32_t count_events(const Array& space) {
    int32_t count;
    copy_to_host(&count, space, space.byte_count - sizeof count, sizeof count);
    return count;
}

void prepare_step(int64_t step) {
    for (auto [each, end] = assignments.equal_range(step); each != end; ++each)
        brian::set_variable_by_name(each->second.first, each->second.second);
    assignments.erase(step);
#ifndef __CUDACC__
    // With a seed per step, a run that is split in two draws the same numbers as the whole run.
    brian::_random_generators[0].seed(uint32_t(seed * 0x9E3779B1u + step * 0x85EBCA6Bu));
#endif
}

void begin_step() { prepare_step(brian::defaultclock.timestep[0]); }

void finish_step() {
    const int64_t step = brian::defaultclock.timestep[0];
    for (Probe& probe : probes)
        if ((step - first_step) % probe.interval == 0) append_sample(probe, probe.array->byte_count);
    for (Probe& probe : event_probes) {
        const int32_t count = count_events(*probe.array);
        probe.file.write(reinterpret_cast<const char*>(&count), sizeof count);
        append_sample(probe, count * sizeof count);
    }
    for (const Array* space : stop_events)
        if (count_events(*space)) Network::_globally_stopped = is_stopped = true;
}

void read_request() {
    std::ifstream request("request.txt");
    std::string command, name, path;
    int64_t number;
    while (request >> command) {
        if (command == "steps")
            request >> first_step >> end_step >> seed >> start_time;
        else if (command == "set" && request >> number >> name >> path)
            assignments.insert({number, {name, path}});
        else if (command == "probe" && request >> name >> number >> path)
            probes.push_back({&arrays.at(name), number, std::ofstream(path, std::ios::binary)});
        else if (command == "events" && request >> name >> path)
            event_probes.push_back({&arrays.at(name), 1, std::ofstream(path, std::ios::binary)});
        else if (request >> name)
            stop_events.push_back(&arrays.at(name));
    }
}

void run_request(Network& network, const std::vector<Clock*>& clocks) {
    read_request();
#ifdef __CUDACC__
    brian::random_number_buffer.set_seed(uint64_t(first_step) << 33 | uint64_t(seed) << 1);
#endif
    prepare_step(first_step);
    network.t = start_time;
    for (Clock* clock : clocks) {
        clock->set_interval(network.t, network.t);
        clock->t[0] = clock->timestep[0] * clock->dt[0];
    }
    network.objects.insert(network.objects.begin(), {&brian::defaultclock, begin_step});
    network.add(&brian::defaultclock, finish_step);
    network.run(end_step * brian::defaultclock.dt[0] - start_time, nullptr, 0);
    for (auto* group : {&probes, &event_probes})
        for (Probe& probe : *group) probe.file.flush();
    std::ofstream status("status.txt");
    status.precision(17);
    status << brian::defaultclock.timestep[0] << " " << is_stopped << " " << network.t << "\n";
}

}  // namespace visattn
