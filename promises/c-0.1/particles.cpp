// Steps a cloud of particles with lambdas and replay, and sums their energy as it goes.
//   c++ -std=c++17 particles.cpp $(pkg-config --cflags --libs neardag)
#include <neardag.hpp>

#include <cmath>
#include <iostream>
#include <vector>

struct Particle {
    double place, speed;
};

// A step on a spring. Returns the particle's energy.
static double advance(Particle &p, double time) {
    p.speed -= time * p.place;
    p.place += time * p.speed;
    if (!std::isfinite(p.place)) throw std::overflow_error("a particle has flown off");
    return (p.speed * p.speed + p.place * p.place) / 2;
}

static double simulate(const neardag::Runtime &rt, std::vector<Particle> &cloud, double time, int steps) {
    double energy = 0;
    rt.scope([&](neardag::Scope &s) {
        auto total = s.lend(&energy);
        auto sum = s.reduction(total, 0.0, [](double &into, double from) { into += from; });
        auto parts = s.split(s.lend(cloud), 1000);
        auto step = s.record([&] {
            s.submit([](auto total) { *total = 0; }, total.write());
            for (auto part : parts)
                s.task("advance").submit([time](auto part, auto sum) { for (Particle &p : part) *sum += advance(p, time); },
                                         part.write(), sum.reduce());
        });
        s.replay(step, steps);
    });
    return energy;
}

int main() {
    neardag::Runtime rt;
    std::vector<Particle> cloud;
    for (int i = 0; i < 10500; i++) cloud.push_back({std::sin(i), std::cos(i)});
    std::vector<Particle> plain = cloud;
    double expected = 0;
    for (int step = 0; step < 50; step++) {
        expected = 0;
        for (Particle &p : plain) expected += advance(p, 0.01);
    }
    const double energy = simulate(rt, cloud, 0.01, 50);
    std::cout << "the energy is " << energy << ", and should be " << expected << "\n";
    try {
        simulate(rt, cloud, 1e6, 50);
    } catch (const neardag::Error &error) {
        std::cout << "with steps that are too long: " << error.what() << "\n";
        return std::abs(energy - expected) > 1e-6 || error.status() != NEARDAG_FAILED;
    }
    return 1;
}
