target_sources(tc_polyhedral PRIVATE
               convolution.cpp factoring.cpp library_step.cpp map_by_fourier.cpp map_matrix_product.cpp
               map_product.cpp matrix_form.cpp product.cpp recheck.cpp spectra.cpp)
