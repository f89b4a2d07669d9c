// The Python that this kernel mirrors. Made by `python -m dnc._models`.
#pragma once

namespace dnc {

constexpr char kEquations[] =
    "dnc/_models/controller.py=0e473162d859332a "
    "dnc/_models/dnc.py=4c6405c35f169dad "
    "dnc/_models/layers.py=05f91d56eedbab0b "
    "dnc/_models/lstm.py=ab64a4242797dc17 "
    "dnc/_models/memory.py=2540efe91a979be8 "
    "dnc/_models/ntm.py=45e335668d7a6513 "
    "dnc/_models/scan.py=8d99721b0e25ddfc "
    "dnc/addressing.py=58dda3710210f35b ";

}  // namespace dnc
