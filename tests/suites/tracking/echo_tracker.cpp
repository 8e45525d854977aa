// A TraX tracker that does not use the TraX library. It allocates 100 MiB. For each frame, it uses 5 ms of CPU time and
// moves its box one pixel to the right.
#include <cstdio>
#include <ctime>
#include <iostream>
#include <string>
#include <vector>

int main() {
    std::vector<char> allocation(100 << 20, 1);
    std::cout << "log output\n@@TRAX:hello \"trax.version=3\" \"trax.image=path;\" \"trax.region=rectangle;\"" << std::endl;
    double x = 0, y = 0, width = 0, height = 0;
    for (std::string line; std::getline(std::cin, line) && line.rfind("@@TRAX:quit", 0) != 0;) {
        if (line.rfind("@@TRAX:initialize", 0) == 0) {
            std::sscanf(line.c_str() + line.rfind(" \"") + 2, "%lf,%lf,%lf,%lf", &x, &y, &width, &height);
        } else {
            x += allocation[line.size()];
            for (std::clock_t deadline = std::clock() + CLOCKS_PER_SEC / 200; std::clock() < deadline;) {}
        }
        std::cout << "@@TRAX:state \"" << x << "," << y << "," << width << "," << height << "\" confidence=0.5" << std::endl;
    }
}
